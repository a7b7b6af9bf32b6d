package diff_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/diff"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

const (
	metal = `
network:
  subnets:
    - {name: a, cidrs: [10.0.1.0/24], egress: nat-gateway}
    - {name: b, cidrs: [10.0.2.0/24], egress: nat-gateway}
nodes: [{name: w, count: 4}]
pods: {cidrs: [10.244.0.0/16]}
`
	eni = `
network: {provider: aws, cidrs: [10.0.0.0/16], subnets: [{name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}]}
nodes: [{name: w, instanceType: m5.large}]
pods: {addresses: aws-eni}
`
	gke = `
network: {provider: gcp, subnets: [{name: a, cidrs: [10.0.0.0/20], egress: nat-gateway}]}
nodes: [{name: w}]
pods: {dataplane: gke, cidrs: [10.4.0.0/14]}
`
	nomad  = "orchestrator: nomad\nnetwork: {subnets: [{name: a, cidrs: [10.0.0.0/24], egress: nat-gateway}]}\npods: {dataplane: nomad-bridge, hairpin: true}"
	office = "network: {peers: [{name: office, cidrs: [192.168.0.0/16]}]}"
)

func load(files ...input.File) (diff.Version, error) {
	c, err := input.Load(files)
	if err != nil {
		return diff.Version{}, err
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		return diff.Version{}, err
	}
	return diff.Version{World: w, Checked: check.Run(w)}, nil
}

func file(name, text string) input.File {
	return input.File{Name: name, Data: []byte("apiVersion: plumbline/v1\n" + text)}
}

func version(t *testing.T, base, name, patch string) diff.Version {
	t.Helper()
	v, err := load(file("base", base), file(name, patch))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestChanges(t *testing.T) {
	const mixed = "delivered as pod, partial as pod, delivered as pod"
	for _, c := range []struct {
		name, base, old, next string
		// findings has all of them, as "id severity file". changes has some, or "none". settings has all, as "name replacement".
		findings, changes, settings string
	}{
		{"a tunnel", metal, "", "pods: {tunnel: geneve}", "rollout-breaks-flow error new", "pod -> pod (ipv4): " + mixed, "pods.tunnel nothing"},
		{"a tunnel, in a range with room for one fleet", metal, "pods: {cidrs: [10.244.0.0/22]}", "pods: {cidrs: [10.244.0.0/22], tunnel: geneve}",
			"rollout-breaks-flow error new", "pod -> pod (ipv4): " + mixed, "pods.tunnel nothing"},
		{"a tunnel, ignored", metal, "", "pods: {tunnel: geneve}\nignore: [{id: rollout-breaks-flow, reason: planned}]", "rollout-breaks-flow note new", "", "pods.tunnel nothing"},
		{"a tunnel, in a declared pool", metal + "expect: [{from: pod@w, to: pod@w}]", "", "pods: {tunnel: geneve}",
			"rollout-breaks-flow error new", "pod@w -> pod@w (ipv4): " + mixed, "pods.tunnel nothing"},
		{"a tunnel, by a new pool", "pods: {cidrs: [10.244.0.0/16]}", "nodes: [{name: blue}]", "nodes: [{name: green, pods: {tunnel: geneve}}]",
			"rollout-breaks-flow error new; replace-nodes note new", "pod -> pod (ipv4): " + mixed, "pool nodes"},
		{"a tunnel, by a pool that takes over", "pods: {cidrs: [10.244.0.0/16]}", "nodes: [{name: blue, count: 3}]", "nodes: [{name: blue, count: 0}, {name: green, pods: {tunnel: geneve}}]",
			"rollout-breaks-flow error new; replace-nodes note new", "pod -> pod (ipv4): " + mixed, "pool nodes"},
		{"like tunnels of unlike dataplanes", metal, "pods: {dataplane: flannel, link: routed}", "pods: {dataplane: cilium}",
			"rollout-breaks-flow error new; replace-nodes note new", "pod -> pod (ipv4): " + mixed, "pods.dataplane nodes"},
		{"no more tunnel", metal, "pods: {mtu: 1400}", "network: {routesPods: true}\npods: {routing: direct, mtu: 1400}",
			"rollout-breaks-flow error new", "pod -> pod (ipv4): " + mixed, "pods.routing nothing"},
		{"an MTU", metal, "", "pods: {mtu: 1400}", "rollout-mtu-mismatch error new; replace-pods note new", "pod -> pod (ipv4): " + mixed, "pods.mtu pods"},
		{"the link's MTU", metal, "", "network: {mtu: 9000}", "rollout-mtu-mismatch error new; replace-pods note new", "", "pods.mtu pods"},
		{"the link's MTU, with the pods' held", metal, "", "network: {mtu: 9000}\npods: {mtu: 1450}", "", "none", ""},
		{"a range", metal, "", "pods: {cidrs: [10.245.0.0/16]}", "rollout-breaks-flow error new; replace-nodes note new", "pod -> pod (ipv4): " + mixed, "pods.cidrs nodes"},
		{"a range that the fabric routes", metal, "network: {routesPods: true}\npods: {routing: direct}", "network: {routesPods: true}\npods: {routing: direct, cidrs: [10.245.0.0/16]}",
			"rollout-changes-source warning new; replace-nodes note new", "pod -> pod (ipv4): delivered as pod, delivered as mixed, delivered as pod", "pods.cidrs nodes"},
		{"a wider range, whose new part no node gets", metal, "", "pods: {cidrs: [10.244.0.0/15]}", "replace-pods note new", "none", "pods.cidrs pods"},
		{"a further range, which Calico learns", metal, "pods: {dataplane: calico}", "pods: {dataplane: calico, cidrs: [10.240.0.0/16, 10.244.0.0/16]}",
			"rollout-changes-source warning new", "", "pods.cidrs nothing"},
		{"the service range", metal, "services: {cidrs: [10.96.0.0/16]}", "services: {cidrs: [10.97.0.0/16]}",
			"rollout-breaks-flow error new; replace-pods note new; replace-pods note new", "pod -> dns (ipv4): " + mixed, "services.cidrs pods; services.dns pods"},
		{"a node-local range", nomad, "", "pods: {cidrs: [172.27.0.0/20]}", "replace-pods note new", "none", "pods.cidrs pods"},
		{"a further family", metal, "", `pods: {cidrs: [10.244.0.0/16, "fd00::/48"]}`, "replace-nodes note new; replace-nodes note new",
			"pod -> pod (ipv6): dropped, partial as pod, delivered as pod", "pods.families nodes; pods.cidrs nodes"},
		{"a renumbered subnet", metal, "", "network: {subnets: [{name: a, cidrs: [10.0.3.0/24]}]}", "replace-nodes note base", "none", "subnets nodes"},
		{"a widened and a further subnet", metal, "", "network: {subnets: [{name: b, cidrs: [10.0.2.0/23]}, {name: c, cidrs: [10.0.8.0/24], egress: nat-gateway}]}", "", "none", ""},
		{"more nodes", metal, "", "nodes: [{name: w, count: 40}, {name: more}]", "", "none", ""},
		{"an instance type", eni, "", "nodes: [{name: w, instanceType: m5.xlarge}]", "replace-nodes note new", "none", "instanceType nodes"},
		{"masquerade off, behind a NAT", eni, "", "pods: {masquerade: false}", "",
			"pod -> metadata (ipv4): delivered as node, delivered as mixed, delivered as pod", "pods.masquerade.ipv4 nothing"},
		{"masquerade off, where it is needed", metal, "", "pods: {masquerade: false}", "nat-skips-source error new",
			"pod -> internet (ipv4): delivered as nat-gateway, partial as nat-gateway, dropped", "pods.masquerade.ipv4 nothing"},
		{"masquerade on again", metal, "pods: {masquerade: false}", "", "",
			"pod -> internet (ipv4): dropped, partial as nat-gateway, delivered as nat-gateway", "pods.masquerade.ipv4 nothing"},
		{"masquerade off, towards a peer of unknown routes", gke, office + "\npods: {masquerade: {except: [10.4.0.0/14]}}", office + "\npods: {masquerade: {ipv4: false, except: [10.4.0.0/14]}}",
			"peer-routes-unknown warning new; replace-nodes note new", "pod -> peer:office (ipv4): delivered as node, unknown, unknown", "pods.masquerade.ipv4 nodes"},
		{"the NAT goes before the nodes masquerade", eni, "pods: {masquerade: false}\nnodes: [{name: w, publicIP: true}]",
			"network: {subnets: [{name: a, egress: internet-gateway}]}\npods: {masquerade: true}", "rollout-breaks-flow error new",
			"pod -> internet (ipv4): delivered as nat-gateway, partial as public-ip, delivered as public-ip", "pods.masquerade.ipv4 nothing"},
		{"what check only warns of", nomad, "", "pods: {hairpin: false}", "hairpin-off error new; replace-pods note new", "", "pods.hairpin pods"},
		{"what check does not expect", eni, "", "nodes: [{name: w, metadataHopLimit: 1}]", "flow-broken error new", "", "metadataHopLimit nothing"},
		{"a door closed on purpose", eni, "", "nodes: [{name: w, metadataHopLimit: 1}]\nexpect: [{from: pod, to: metadata, verdict: dropped}]", "",
			"pod -> metadata (ipv4): delivered as node, partial as node, dropped", "metadataHopLimit nothing"},
		{"a flow that stays partial, in another place", metal, "network: {subnets: [{name: a, egress: none}]}", "network: {subnets: [{name: b, egress: none}]}",
			"flow-broken error new", "pod -> internet (ipv4): partial as nat-gateway, partial as nat-gateway, partial as nat-gateway", ""},
		{"what was broken before", metal, "pods: {masquerade: false}", "\n\npods: {masquerade: false}", "", "none", ""},
		{"a renamed peer", metal, office, strings.Replace(office, "office", "hq", 1), "", "none", ""},
		{"a peer that goes", metal, office, "", "flow-broken error base", "pod -> peer:office (ipv4): delivered as node, dropped, dropped", ""},
		{"a peer that shrinks", metal, office, strings.Replace(office, "/16", "/17", 1), "flow-broken error base", "pod -> 192.168.128.1 (ipv4): delivered as node, dropped, dropped", ""},
		{"a peer that comes", metal, "", office, "", "pod -> peer:office (ipv4): dropped, delivered as node, delivered as node", ""},
		{"another provider", metal, "", "network: {provider: gcp, mtu: 1500}", "rollout-unknown warning base", "", "sourceDestCheck nothing"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := diff.Compare(version(t, c.base, "old", c.old), version(t, c.base, "new", c.next))
			var findings, changes, settings []string
			for _, f := range r.Findings {
				findings = append(findings, fmt.Sprint(f.ID, " ", f.Severity, " ", f.Position.File))
			}
			for _, s := range r.Settings {
				settings = append(settings, fmt.Sprint(s.Name, " ", s.Replace))
			}
			for _, change := range r.Changes {
				changes = append(changes, fmt.Sprintf("%s: %s, %s, %s", change.Flow, change.Before, change.During, change.After))
			}
			if d := cmp.Diff([]string{c.findings, c.settings}, []string{strings.Join(findings, "; "), strings.Join(settings, "; ")}); d != "" {
				t.Errorf("findings and settings (-want +got):\n%s%+v", d, r.Findings)
			}
			if len(changes) == 0 {
				changes = []string{"none"}
			}
			if c.changes != "" && !slices.Contains(changes, c.changes) {
				t.Errorf("want %q among:\n%s", c.changes, strings.Join(changes, "\n"))
			}
			if r.Breaks() != strings.Contains(c.findings, "error") {
				t.Errorf("Breaks is %v", r.Breaks())
			}
		})
	}
}

func examples(t *testing.T) []input.File {
	t.Helper()
	plain, _ := filepath.Glob("../../examples/*.yaml") // the patterns are sound
	incidents, _ := filepath.Glob("../../examples/incidents/*.yaml")
	var files []input.File
	for _, path := range append(plain, incidents...) {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, input.File{Name: filepath.Base(path), Data: data})
	}
	if len(files) == 0 {
		t.Fatal("there are no examples")
	}
	return files
}

func mustLoad(t *testing.T, files ...input.File) diff.Version {
	t.Helper()
	v, err := load(files...)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestNoChangeAndNoSwitchOfMasqueradeCriesWolf(t *testing.T) {
	for _, example := range examples(t) {
		t.Run(example.Name, func(t *testing.T) {
			same := mustLoad(t, example)
			moved := mustLoad(t, input.File{Name: "moved", Data: append([]byte("\n\n"), example.Data...)})
			if r := diff.Compare(same, moved); len(r.Changes)+len(r.Findings)+len(r.Settings) > 0 {
				t.Errorf("against itself: %+v %+v %+v", r.Findings, r.Settings, r.Changes)
			}
			// This makes every node an old one, and changes no flow.
			if r := diff.Compare(same, mustLoad(t, example, file("new", "pods: {openFirewall: false}"))); len(r.Changes) > 0 || r.Breaks() || len(r.Settings) == 0 {
				t.Errorf("a harmless setting: %+v, and %d flows change", r.Findings, len(r.Changes))
			}
			on, off := mustLoad(t, example, file("on", "pods: {masquerade: true}")), mustLoad(t, example, file("off", "pods: {masquerade: false}"))
			for _, f := range slices.Concat(diff.Compare(on, off).Findings, diff.Compare(off, on).Findings) {
				if strings.HasPrefix(string(f.ID), "rollout-") {
					t.Errorf("a switch of masquerade: %s", f.Message)
				}
			}
		})
	}
}

// Any two clusters can be compared, however little they share.
func TestUnrelatedExamples(t *testing.T) {
	var versions []diff.Version
	for _, example := range examples(t) {
		versions = append(versions, mustLoad(t, example))
	}
	for i, old := range versions {
		for _, next := range []diff.Version{versions[(i+1)%len(versions)], versions[(7*i+3)%len(versions)]} {
			for _, f := range diff.Compare(old, next).Findings {
				if f.Position.File != next.Cluster.Pos.File || f.Message == "" {
					t.Errorf("from %s to %s, a finding is not in the new version: %+v", old.Cluster.Pos.File, next.Cluster.Pos.File, f)
				}
			}
		}
	}
}
