//go:build e2e && linux

// Package browser tests the HTML report in Chromium, which has no network here.
package browser

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// report runs plumbline for its page, with a spec on standard input.
func report(t *testing.T, spec string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), append(args, "-o", "html")...)
	var complaint strings.Builder
	cmd.Stdin, cmd.Stderr, cmd.Dir = strings.NewReader("apiVersion: plumbline/v1\n"+spec), &complaint, "testdata"
	page, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("%v: %s", err, &complaint)
	}
	return string(page)
}

// A sight is what the page displays, as the browser has laid it out.
type sight struct {
	Caption string
	// Lit has the titles of the lit shapes, Stop that of the marked one, and End is the marked hop.
	Lit       []string
	Stop, End string
	// Routes counts the paths that are displayed, and MarkInView tells whether the mark can be seen.
	Routes     int
	MarkInView bool
}

func (b *tab) look() (s sight) {
	b.t.Helper()
	b.eval(`(() => {
		const shown = selector => [...document.querySelectorAll(selector)].filter(e => e.getClientRects().length > 0 && !e.closest("[hidden]"));
		const words = list => list.map(e => e.innerText).join("|").replace(/\s+/g, " ");
		const title = e => e.querySelector("title").textContent;
		const box = shown(".mark")[0]?.getBoundingClientRect();
		return {
			caption: words(shown(".caption")), lit: shown(".lit").map(title), stop: shown(".stop").map(title).join("|"), end: words(shown(".end")),
			routes: shown(".route .out").filter(e => e.getTotalLength() > 0).length,
			markInView: !!box && !!document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)?.closest(".mark"),
		};
	})()`, &s)
	return s
}

// want holds the page to a caption, the shape at which the flow ends (or none), and some of the shapes on its way.
func (b *tab) want(caption, stop string, lit ...string) {
	b.t.Helper()
	s := b.look()
	ok := strings.Contains(s.Caption, caption) && !strings.Contains(s.Caption, "|") && s.Routes == 1 &&
		strings.HasPrefix(s.Stop, stop) && (s.Stop != "") == (stop != "") && (s.End != "") == (stop != "") && s.MarkInView == (stop != "")
	for _, name := range lit {
		ok = ok && slices.ContainsFunc(s.Lit, func(title string) bool { return strings.HasPrefix(title, name) })
	}
	if !ok {
		b.t.Errorf("want %q, ending at %q, by way of %q\ngot %+v", caption, stop, lit, s)
	}
}

// wantSound holds that the page stands alone, had no error, and has no text or box where it does not belong.
func (b *tab) wantSound() {
	b.t.Helper()
	var faults []string
	b.eval(`(() => {
		const faults = [], shapes = [...document.querySelectorAll(".scene:not([hidden]) .shape")], box = e => e.querySelector("rect").getBBox();
		if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
		for (const shape of shapes) for (const text of shape.querySelectorAll("text")) {
			const t = text.getBBox(), s = box(shape);
			if (t.x < s.x || t.x + t.width > s.x + s.width) faults.push("too long: " + text.textContent);
		}
		const peers = shapes.filter(e => e.matches(".subnet, .gateway, .peer, .service, .internet, .fabric")).map(box);
		for (const a of peers) for (const b of peers) {
			if (a !== b && a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height) faults.push("overlap at " + [a.x, a.y]);
		}
		return faults;
	})()`, &faults)
	if len(faults)+len(b.complaints) > 0 || len(b.requests) != 1 {
		b.t.Errorf("faults %q, complaints %q, requests %q", faults, b.complaints, b.requests)
	}
}

func TestPages(t *testing.T) {
	b := newTab(t)
	for _, c := range []struct {
		name string
		test func(*testing.T, *tab)
	}{{"two subnets", twoSubnets}, {"thirty subnets", thirtySubnets}, {"diff", rollout}, {"lab", lab}, {"names stay text", oddNames}} {
		t.Run(c.name, func(t *testing.T) {
			b.t, b.complaints = t, nil
			c.test(t, b)
		})
	}
}

func twoSubnets(t *testing.T, b *tab) {
	b.open(report(t, "", "check", "shop.yaml"))
	b.want("pod → internet", "Internet gateway", "ingress-1/pod-1", "ingress-1,", "Subnet public-a")
	b.photograph("two-subnets")

	b.click(".matrix th", "pod → peer:office")
	b.want("pod → peer:office ipv4 delivered as pod", "", "peer:office")
	b.press("ArrowDown")
	b.want("pod → cloud:s3", "", "cloud:s3")
	b.press("Home", "Tab", "Enter")
	b.want("pod → neighbor", "", "ingress-1/pod-1", "ingress-1/pod-2")
	b.click(".links button", "pod → internet")
	b.want("pod → internet", "Internet gateway")
	b.click(".matrix th", "node → internet")
	b.wantSound()
	b.load("Page.reload", nil)
	b.want("node → internet", "", "The internet")

	b.requests = b.requests[:1]
	b.resize(420, 800)
	b.wantSound()
	b.photograph("narrow")
	b.resize(1440, 900)
}

func thirtySubnets(t *testing.T, b *tab) {
	var spec strings.Builder
	spec.WriteString("name: estate\npods: {addresses: aws-eni}\nnodes: [{name: workers}, {name: batch-with-a-rather-long-name, subnets: [private-eu-west-1-7]}]\n")
	spec.WriteString("network:\n  provider: aws\n  cidrs: [10.0.0.0/16]\n  endpoints: [s3, sts, ecr.api, ecr.dkr]\n  controlPlane: {cidrs: [10.0.255.0/28]}\n")
	spec.WriteString("  peers: [{name: office, cidrs: [192.168.0.0/16]}, {name: partner, cidrs: [172.20.0.0/16], routesBack: [10.0.0.0/20]}]\n  subnets:\n")
	for i := range 30 {
		egress := map[int]string{0: "internet-gateway", 1: "peer:office", 28: "none"}[i]
		if egress == "" {
			egress = "nat-gateway"
		}
		fmt.Fprintf(&spec, "    - {name: private-eu-west-1-%d, cidrs: [10.0.%[1]d.0/24], egress: %q}\n", i, egress)
	}
	spec.WriteString("expect: [{from: pod, to: internet}, {from: pod, to: \"peer:partner\"}]\n")
	b.open(report(t, spec.String(), "check", "-"))
	b.click(".matrix th", "pod → internet")
	b.want("pod → internet ipv4 partial", "Subnet private-eu-west-1-28")
	b.photograph("thirty-subnets")
	b.click(".matrix th", "pod → peer:partner")
	b.want("pod → peer:partner", "peer:partner", "Subnet private-eu-west-1-16")
	b.photograph("thirty-subnets-reply")
	var cards int
	if b.eval(`document.querySelectorAll(".subnet").length`, &cards); cards != 30 {
		t.Errorf("%d subnets are drawn", cards)
	}
	b.wantSound()
}

func rollout(t *testing.T, b *tab) {
	b.open(report(t, "pods: {tunnel: geneve, link: bridge}", "diff", "--old", "depot.yaml", "--new", "depot.yaml", "--new", "-"))
	b.want("During partial", "old-workers-1,", "workers-1/pod-1")
	b.photograph("diff")
	b.click(".matrix button", "delivered")
	b.want("Before delivered", "")
	b.press("ArrowRight")
	b.want("During partial", "old-workers-1,")
	b.press("ArrowRight")
	b.want("After delivered", "")
	b.wantSound()

	b.open(report(t, "pods: {mtu: 1400}", "diff", "--old", "depot.yaml", "--new", "depot.yaml", "--new", "-"))
	b.want("MTU of 1450", "old-workers-1/pod-1")
	b.open(report(t, "", "diff", "depot.yaml", "depot.yaml"))
	b.want("delivered", "")
	b.wantSound()
}

func lab(t *testing.T, b *tab) {
	b.call("Emulation.setEmulatedMedia", map[string]any{"features": []map[string]string{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
	b.open(report(t, "network: {subnets: [{name: rack-b, egress: unknown}]}", "lab", "depot.yaml", "-"))
	b.want("In the lab: unknown", "Subnet rack-b")
	b.click(".matrix th", "pod → pod")
	b.want("did as predicted; the far end saw 10.244.", "")
	b.photograph("lab")
	b.wantSound()
}

func oddNames(t *testing.T, b *tab) {
	const name = `</title></script><img src=x onerror=alert(1)>"'&amp;`
	b.open(report(t, fmt.Sprintf(`name: %[1]q
pods: {cidrs: [10.244.0.0/16]}
nodes: [{name: %[1]q}]
network: {subnets: [{name: %[1]q, cidrs: [10.0.0.0/24]}], peers: [{name: %[1]q, cidrs: [192.168.0.0/16]}]}
ignore: [{id: egress-unknown, reason: %[1]q}]`, name), "check", "-"))
	b.want("pod → internet", "Subnet "+name)
	var found struct {
		Heading  string
		Elements int
	}
	b.eval(`({heading: document.querySelector("h1").textContent, elements: document.querySelectorAll("img, script").length})`, &found)
	if found.Heading != name || found.Elements != 1 {
		t.Errorf("got %+v, want the name as it is, and only our own script", found)
	}
	b.wantSound()
}
