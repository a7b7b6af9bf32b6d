package fix

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

const examples = "../../examples/"

func read(t *testing.T, path string) input.File {
	t.Helper()
	files, err := input.Read([]string{path}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return files[0]
}

func file(name, text string) input.File { return input.File{Name: name, Data: []byte(text)} }

func checked(t *testing.T, files ...input.File) *check.Result {
	t.Helper()
	c, err := input.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	return check.Run(w)
}

func offered(t *testing.T, files ...input.File) *check.Result {
	t.Helper()
	result := checked(t, files...)
	if err := Offer(files, result); err != nil {
		t.Fatal(err)
	}
	return result
}

func TestEveryFixCuresAndBreaksNothing(t *testing.T) {
	applied := 0
	for _, root := range []string{examples, "testdata"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".yaml" {
				return err
			}
			t.Run(filepath.Base(path), func(t *testing.T) {
				original := read(t, path)
				before := offered(t, original)
				for _, f := range before.Findings {
					for _, fix := range f.Fixes {
						applied++
						after := checked(t, original, file("fix.yaml", fix.Patch))
						if harm := harm(f, fix, before, after); harm != "" {
							t.Errorf("%s: %q: %s\n%s", f.ID, fix.Summary, harm, fix.Patch)
						}
					}
				}
			})
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if applied < 50 {
		t.Errorf("only %d fixes were offered", applied)
	}
}

// harm judges a fix by plainer rules than a trial's, written apart from them.
func harm(f check.Finding, fix check.Fix, before, after *check.Result) string {
	tally := map[check.ID]int{f.ID: -1}
	for _, was := range faults(before) {
		tally[was.ID]++
	}
	for _, is := range faults(after) {
		if tally[is.ID]--; tally[is.ID] < 0 || is.ID == f.ID && is.Message == f.Message {
			return "there is still: " + is.Message
		}
	}
	for _, was := range before.Flows {
		kept := slices.ContainsFunc(after.Flows, func(is reach.Answer) bool { return is.Flow == was.Flow && is.Verdict == was.Verdict })
		if was.Verdict == cluster.Delivered && !kept {
			return fmt.Sprintf("%s is lost", was.Flow)
		}
	}
	if strings.HasPrefix(fix.Summary, "state ") != strings.HasSuffix(fix.Summary, ", if that is so") {
		return "a statement of fact passes for a cure"
	}
	return ""
}

func TestFixesInOrder(t *testing.T) {
	const closed = "add endpoints for the cloud services that pods use (sts), and declare the internet closed to pods"
	for _, tc := range []struct {
		path string
		id   check.ID
		want []string // a part of each summary
	}{
		{examples + "eni-public-no-masquerade.yaml", "no-public-address", []string{"turn masquerade on", `route subnet "public-a" through a NAT gateway`, closed}},
		{examples + "alias-on-prem-unrouted.yaml", "peer-cannot-answer", []string{`masquerade towards peer "on-prem" alone`, `have peer "on-prem" route 10.4.0.0/14`}},
		{examples + "alias-on-prem-unstated.yaml", "peer-routes-unknown", []string{"masquerade towards", "can route 10.4.0.0/14, if that is so"}},
		{examples + "eni-egress-unknown.yaml", "egress-unknown", []string{"nat-gateway for IPv4, if that is so"}},
		{examples + "cross-subnet-source-check.yaml", "source-dest-check", []string{"check off", "tunnel"}},
		{examples + "dual-stack-ipv6-unrouted.yaml", "no-public-address", []string{"turn IPv6 masquerade on", "internet closed"}},
		{examples + "ipv6-dns-assumed-ipv4.yaml", "wrong-dns", []string{"discovered", "fd30:1c53:5f8a::a"}},
		{examples + "nomad-mixed-hairpin.yaml", "hairpin-off", []string{`hairpin on in pool "old"`, "closed"}},
		{"testdata/eni-pools-differ.yaml", "no-public-address", []string{`masquerade on in pool "010"`, `to subnet "no"`, closed + ` in pool "010"`}},
		{"testdata/two-peers.yaml", "peer-cannot-answer", []string{`towards peer "a: b, [c]" alone`, "route 10.4.0.0/14"}},
		{"testdata/direct-unrouted.yaml", "no-pod-route", []string{"tunnel", "route each node's pod block"}},
		{"testdata/nat-skips-pods.yaml", "nat-skips-source", []string{"masquerade on", "serve 10.244.0.0/16, and route each", "internet closed"}},
		{examples + "incidents/vpc-cni-unroutable-pods-broken.yaml", "no-route", []string{"masquerade on", `subnet "pods" through a NAT`, "closed"}},
		{examples + "incidents/gke-fixed-egress-broken.yaml", "unexpected-source", []string{"masquerade off", "take the public IPs off"}},
		{examples + "incidents/cilium-reply-wrong-eni-broken.yaml", "asymmetric-path", []string{"keep pods' addresses", "masquerade off"}},
		{"testdata/metadata-closed.yaml", "metadata-closed", []string{"hop limit to 2"}},
		{"testdata/no-routes.yaml", "no-route", []string{`give subnet "b" a route to peer "office"`}},
		{"testdata/no-public-ips.yaml", "no-public-address", []string{"public IPs", "NAT gateway", closed}},
		{"testdata/other-fabric.yaml", "fabric-unknown", []string{"tunnel", "if that is so"}},
		{"testdata/other-fabric.yaml", "nat-sources-unknown", []string{"if that is so"}},

		{examples + "tunnel-mtu-too-big.yaml", "mtu-does-not-fit", []string{"lower the MTU to 1350"}},
		{examples + "eni-max-pods-too-high.yaml", "max-pods-too-high", []string{"lower maxPods to", "prefix delegation on"}},
		{examples + "pod-range-covers-nodes.yaml", "pods-overlap-nodes", []string{"move the pod range"}},
		{examples + "two-dataplanes.yaml", "cni-conflict", []string{"off the nodes"}},
		{examples + "incidents/cilium-multus-broken.yaml", "cni-conflict", []string{"leave other CNIs' files alone", "take multus off"}},
		{"testdata/few-blocks.yaml", "too-few-blocks", []string{"a /25", "move the pod range 192.168.0.0/16 to 10.2.0.0/15"}},
		{"testdata/ipv6-only.yaml", "dns64-without-nat64", []string{"NAT64 gateway", "DNS64 off"}},
		{"testdata/ipv6-only.yaml", "prefixes-required", []string{"prefix delegation on"}},
		{"testdata/ipv6-only.yaml", "only-nodes-reach", []string{"reach IPv4 as their node"}},
		{"testdata/cilium-refusals.yaml", "cilium-bpf-masquerade-conflict", []string{"empty egress-masquerade-interfaces", "BPF masquerade off"}},
		{"testdata/cilium-refusals.yaml", "cilium-masquerade-interfaces-missing", []string{"name the interfaces", "BPF masquerade on"}},
		{"testdata/cilium-refusals.yaml", "cilium-masq-agent-without-bpf", []string{"BPF masquerade on", "ip-masq-agent off"}},
		{"testdata/cilium-refusals.yaml", "cilium-native-cidr-outside-vpc", []string{"to 10.0.0.0/16"}},
		{"testdata/cilium-refusals.yaml", "cilium-node-port-missing", []string{"NodePort on", "BPF masquerade off"}},

		// What is left out would do harm.
		{"testdata/eni-peer-needs-pod.yaml", "no-public-address", []string{"NAT gateway", closed}},
		{"testdata/public-host-ports.yaml", "unexpected-source", nil},

		{"testdata/kops-v1alpha2-public.yaml", "no-public-address", []string{"set disableMasquerade: false", "type: Private under spec.subnets", closed}},
		{"testdata/kops-documented-recipe.yaml", "cilium-bpf-masquerade-idle", []string{"set enableBPFMasquerade: false"}},
		{"testdata/kops-documented-recipe.yaml", "no-public-address", []string{"enableNodePort: true", "NAT gateway", closed}},
		{"testdata/kops-v1alpha3-peer.yaml", "unexpected-source", []string{
			`keep pods' addresses towards peer "office"`,
			"set masquerade: false and enableBPFMasquerade: false in spec.networking.cilium; with ipam: eni, masquerade can be off only in kOps 1.36",
		}},
	} {
		t.Run(filepath.Base(tc.path), func(t *testing.T) {
			findings := offered(t, read(t, tc.path)).Findings
			i := slices.IndexFunc(findings, func(f check.Finding) bool { return f.ID == tc.id })
			if i < 0 {
				t.Fatalf("no %s among %v", tc.id, findings)
			}
			if got := findings[i].Fixes; !slices.EqualFunc(got, tc.want, func(f check.Fix, want string) bool { return strings.Contains(f.Summary, want) }) {
				t.Errorf("got %q\nwant %q", got, tc.want)
			}
		})
	}
}

func TestIgnoredFindingsGetNoFixes(t *testing.T) {
	files := []input.File{
		read(t, examples+"eni-public-no-masquerade.yaml"),
		file("ignore.yaml", "apiVersion: plumbline/v1\nignore: [{id: no-public-address, reason: known}]"),
	}
	if runs, err := offer(files, checked(t, files...)); runs != 0 || err != nil {
		t.Errorf("%d trials, error %v", runs, err)
	}
}

func withPeers(n int, routesBack string) input.File {
	text := "apiVersion: plumbline/v1\npods: {dataplane: gke, cidrs: [10.4.0.0/14]}\nnetwork:\n" +
		"  subnets: [{name: main, cidrs: [10.128.0.0/20], egress: nat-gateway}]\n  peers:\n"
	var peers strings.Builder
	for i := range n {
		fmt.Fprintf(&peers, "    - {name: p%d, cidrs: [192.168.%[1]d.0/24], routesBack: [%s]}\n", i, routesBack)
	}
	return file("peers.yaml", text+peers.String())
}

func TestTrialsDoNotGrowWithTheFindings(t *testing.T) {
	for _, tc := range []struct {
		name            string
		file            input.File
		findings, tries int
	}{
		{"clean", withPeers(5, "10.0.0.0/8"), 0, 0},
		{"few", withPeers(2, "10.128.0.0/20"), 2, 4},
		{"several", withPeers(5, "10.128.0.0/20"), 5, 2},
		{"many", withPeers(50, "10.128.0.0/20"), 50, 2},
	} {
		result := checked(t, tc.file)
		tries, err := offer([]input.File{tc.file}, result)
		if err != nil || tries != tc.tries || len(result.Findings) != tc.findings {
			t.Errorf("%s: %d findings and %d trials, want %d and %d; error %v", tc.name, len(result.Findings), tries, tc.findings, tc.tries, err)
		}
		for _, f := range result.Findings {
			if len(f.Fixes) != 2 {
				t.Errorf("%s: %s has the fixes %q", tc.name, f.Position, f.Fixes)
			}
		}
	}
}
