package check_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// worldOf plans a spec whose network, nodes and pods are on lines 2, 3 and 4, and the rest after them.
func worldOf(t *testing.T, network, nodes, pods string, rest ...string) *reach.World {
	t.Helper()
	text := fmt.Sprintf("apiVersion: plumbline/v1\nnetwork: {%s}\nnodes: [%s]\npods: {%s}\n%s", network, nodes, pods, strings.Join(rest, "\n"))
	c, err := input.Load([]input.File{{Name: "spec.yaml", Data: []byte(text)}})
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// wantFlow holds a world to a line like "pod internet ipv4: dropped | no-route | 2 | words of the reason".
// The cause, its line and the words may be left off from the end.
func wantFlow(t *testing.T, w *reach.World, want string) {
	t.Helper()
	question, rest, _ := strings.Cut(want, ": ")
	words, parts := strings.Fields(question), strings.Split(rest, " | ")
	flow := fleet.Flow{Family: cluster.Family(words[2])}
	for i, end := range []*cluster.Party{&flow.From, &flow.To} {
		if err := end.UnmarshalText([]byte(words[i])); err != nil {
			t.Fatal(err)
		}
	}
	a := w.Ask(flow)
	got := []string{a.Fate.String(), string(a.Decisive().Cause), fmt.Sprint(a.Decisive().Pos.Line)}
	for i, part := range parts {
		if i < len(got) && got[i] != part || i == len(got) && !strings.Contains(a.Reason, part) {
			t.Errorf("got  %s: %s | %s\nwant %s", question, strings.Join(got, " | "), a.Reason, want)
			return
		}
	}
}

const (
	awsSubnet   = "provider: aws, cidrs: [10.0.0.0/16], subnets: [{name: a, cidrs: [10.0.0.0/20], %s}]"
	gcpSubnet   = "provider: gcp, subnets: [{name: a, cidrs: [10.0.0.0/20], %s}]"
	metalSubnet = "subnets: [{name: a, cidrs: [10.0.0.0/20], %s}]"
	awsIPv6     = `provider: aws, subnets: [{name: a, cidrs: [10.0.0.0/20, "2001:db8::/64"], egress: nat-gateway, %s}]`
	behindNAT   = "egress: nat-gateway"
	inPublic    = "egress: internet-gateway"
	office      = ", peers: [{name: office, cidrs: [192.168.0.0/16], %s}]"
	onePool     = "{name: w}"
	overlay     = "cidrs: [10.244.0.0/16]"
)

func TestFlows(t *testing.T) {
	f := fmt.Sprintf
	for name, c := range map[string]struct {
		network, nodes, pods, rest string
		want                       []string
	}{
		"a public subnet without public IPs": {f(awsSubnet, inPublic), "{name: w, publicIP: false}", "addresses: aws-eni", "", []string{
			"node internet ipv4: dropped | no-public-address | 3", "pod internet ipv4: dropped | no-public-address | 3"}},
		"AWS sends even a public node through the NAT": {f(awsSubnet, behindNAT), "{name: w, publicIP: true}", "addresses: aws-eni", "", []string{
			"node internet ipv4: delivered as nat-gateway", "internet node ipv4: dropped | inbound-closed | 2"}},
		"on GCP the public IP wins, for the node's address only": {f(gcpSubnet, behindNAT), "{name: w, publicIP: true}", "addresses: gcp-alias, masquerade: false, " + overlay, "", []string{
			"node internet ipv4: delivered as public-ip", "pod internet ipv4: delivered as nat-gateway", "pod cloud:googleapis ipv4: delivered as pod"}},
		"a NAT for the primary range only": {f(gcpSubnet, behindNAT+", natSources: 10.0.0.0/20"), onePool, "addresses: gcp-alias, masquerade: false, " + overlay, "", []string{
			"pod internet ipv4: dropped | nat-skips-source | 4 | masquerade is off", "node internet ipv4: delivered as nat-gateway"}},
		"a NAT whose sources are unknown": {f(gcpSubnet, behindNAT+", natSources: unknown"), onePool, "dataplane: gke, " + overlay, "", []string{
			"pod internet ipv4: unknown | nat-sources-unknown | 2"}},
		"one small exception splits the internet": {f(awsSubnet, inPublic), onePool, "addresses: aws-eni, masquerade: {except: 8.8.8.8/32}", "", []string{
			"pod internet ipv4: partial as public-ip | no-public-address | 4 | fails to 8.8.8.8/32", "pod 8.8.8.8 ipv4: dropped", "pod 8.8.8.9 ipv4: delivered as public-ip"}},
		"a peer that routes half of the pods": {f(gcpSubnet, behindNAT) + f(office, "routesBack: [10.0.0.0/20, 10.244.0.0/17]"), onePool, "dataplane: gke, " + overlay, "", []string{
			"pod peer:office ipv4: partial as pod | peer-cannot-answer | 2 | 10.244.128.0/24"}},
		"a fleet that never grows into the other half": {f(gcpSubnet, behindNAT) + f(office, "routesBack: [10.0.0.0/20, 10.244.0.0/17]"), "{name: w, count: 128}", "dataplane: gke, " + overlay, "", []string{
			"pod peer:office ipv4: delivered as pod"}},
		"masquerade towards half of a peer": {f(awsSubnet, behindNAT) + f(office, "routesBack: 10.0.0.0/16"), onePool, "addresses: aws-eni, masquerade: {except: 192.168.0.0/17}", "", []string{
			"pod peer:office ipv4: delivered as mixed"}},
		"a peer that one subnet has no route to": {
			"subnets: [{name: a, cidrs: 10.0.0.0/24, egress: none}, {name: b, cidrs: 10.0.1.0/24, egress: none}]" + f(office, "subnets: a"), onePool, overlay, "", []string{
				"pod peer:office ipv4: partial as node | no-route | 2 | from subnet b"}},
		"a sure drop outweighs a doubt": {f(metalSubnet, "egress: unknown") + f(office, ""), onePool, "masquerade: false, " + overlay, "", []string{
			"pod peer:office ipv4: dropped | no-return-route | 4", "pod internet ipv4: dropped | no-return-route | 4", "node internet ipv4: unknown | egress-unknown | 2"}},
		"a peer as the way out": {f(awsSubnet, `egress: "peer:office"`) + f(office, "routesBack: 10.0.0.0/16"), onePool, "addresses: aws-eni", "", []string{
			"pod internet ipv4: delivered as peer"}},
		"Cilium answers a peer by the wrong ENI": {f(awsSubnet, behindNAT) + f(office, ""), onePool, "dataplane: cilium, addresses: aws-eni", "", []string{
			"peer:office pod ipv4: partial as peer | asymmetric-path | 4 | to pods on secondary ENIs", "peer:office hostport ipv4: delivered as peer"}},
		"ours answers by the ENI that was asked": {f(awsSubnet, behindNAT) + f(office, ""), onePool, "addresses: aws-eni", "", []string{
			"peer:office pod ipv4: delivered as peer", "pod peer:office ipv4: delivered as node"}},
		"options win over fields": {f(awsSubnet, inPublic), onePool, "dataplane: amazon-vpc, masquerade: true, options: {AWS_VPC_K8S_CNI_EXTERNALSNAT: true}", "", []string{
			"pod internet ipv4: dropped | no-public-address | 4"}},
		"the metadata hop limit": {f(awsSubnet, behindNAT), "{name: w, metadataHopLimit: 1}", "addresses: aws-eni", "", []string{
			"pod metadata ipv4: dropped | metadata-closed | 3", "node metadata ipv4: delivered as node"}},
		"metadata for an overlay pod that keeps its address": {f(awsSubnet, behindNAT), "{name: w, sourceDestCheck: false}", "masquerade: {linkLocal: false}, " + overlay, "", []string{
			"pod metadata ipv4: dropped | metadata-closed | 4", "pod internet ipv4: delivered as nat-gateway"}},
		"GCP has no shared link": {f(gcpSubnet, behindNAT), "{name: w, sourceDestCheck: false}", "routing: direct, " + overlay, "", []string{
			"pod pod ipv4: dropped | no-pod-route | 2"}},
		"cloud routes stand in for it": {f(gcpSubnet, behindNAT) + ", routesPods: true", "{name: w, sourceDestCheck: false}", "routing: direct, " + overlay, "", []string{
			"pod pod ipv4: delivered as pod"}},
		"a managed control plane cannot reach an overlay": {f(awsSubnet, behindNAT) + ", controlPlane: {cidrs: 10.0.200.0/28}", onePool, overlay, "", []string{
			"control-plane pod ipv4: dropped | no-pod-route", "control-plane node ipv4: delivered as control-plane", "pod control-plane ipv4: delivered as node"}},
		"Cilium reaches nodes through its tunnel": {f(awsSubnet, behindNAT), onePool, "dataplane: cilium, " + overlay, "", []string{"pod node ipv4: delivered as pod"}},
		"pools with unlike tunnels": {f(metalSubnet, behindNAT), "{name: old}, {name: new, pods: {tunnel: geneve}}", "dataplane: cilium, " + overlay, "", []string{
			"pod@old pod@new ipv4: dropped | tunnel-mismatch", "pod@new pod@new ipv4: delivered as pod", "pod pod ipv4: partial as pod"}},
		"node-local addresses, behind a further interface": {f(metalSubnet, behindNAT), "{name: w, interfaces: [{name: eth1, cidr: 172.30.0.0/24, defaultRoute: true}]}", "", "orchestrator: nomad", []string{
			"pod pod ipv4: dropped | node-local-addresses"}},
		"node-local addresses": {f(metalSubnet, behindNAT), onePool, "", "orchestrator: nomad", []string{
			"pod pod ipv4: dropped | node-local-addresses", "pod hostport ipv4: delivered as node", "pod self ipv4: delivered as node", "pod dns ipv4: unknown | flow-unknown"}},
		"a local bridge over a peer": {f(metalSubnet, behindNAT) + f(office, ""), "{name: w, localRanges: 192.168.5.0/24}", overlay, "", []string{
			"pod peer:office ipv4: partial as node | shadowed-route | 3 | to 192.168.5.0/24"}},
		"a node IP that no other node reaches": {f(metalSubnet, behindNAT), "{name: w, nodeIP: eth1, interfaces: [{name: eth1, cidr: 172.30.0.0/24}]}", overlay, "", []string{
			"pod pod ipv4: dropped | isolated-interface | 3", "pod internet ipv4: delivered as nat-gateway"}},
		"ipv4Egress": {f(awsIPv6, "egress6: egress-only"), "{name: w, prefixDelegation: true}", "dataplane: amazon-vpc, families: ipv6", "", []string{
			"pod internet ipv4: delivered as nat-gateway", "pod pod ipv4: dropped | no-address", "internet pod ipv6: dropped | inbound-closed"}},
		"DNS64 with NAT64": {f(awsIPv6, "dns64: true, nat64: true"), onePool, "addresses: aws-eni, families: ipv6", "", []string{
			"pod internet ipv4: delivered as nat-gateway"}},
		"DNS64 alone":                      {f(awsIPv6, "dns64: true"), onePool, "addresses: aws-eni, families: ipv6", "", []string{"pod internet ipv4: dropped | no-route | 2 | NAT64"}},
		"a resolver that cannot be judged": {f(metalSubnet, behindNAT), "{name: w, clusterDNS: 10.96.0.10}", overlay, "", []string{"pod dns ipv4: unknown | dns-unknown | 3"}},
		"a resolver outside the service range": {f(metalSubnet, behindNAT), "{name: w, clusterDNS: 10.100.0.10}", overlay, "services: {cidrs: 10.96.0.0/16}", []string{
			"pod dns ipv4: dropped | wrong-dns | 3 | 10.96.0.10"}},
		"a node-local resolver": {f(metalSubnet, behindNAT), "{name: w, clusterDNS: 169.254.20.10}", overlay, "services: {cidrs: 10.96.0.0/16, nodeLocalDNS: 169.254.20.10}", []string{
			"pod dns ipv4: delivered as pod"}},
		"an unknown dataplane": {f(awsSubnet, behindNAT), onePool, "dataplane: other", "", []string{
			"pod pod ipv4: unknown | dataplane-unknown | 4", "pod internet ipv4: unknown | dataplane-unknown", "node internet ipv4: delivered as nat-gateway"}},
		"an unknown dataplane, partly described": {f(awsSubnet, behindNAT), onePool, "dataplane: other, addresses: node-blocks, routing: tunnel, " + overlay, "", []string{
			"pod pod ipv4: delivered as pod", "pod internet ipv4: unknown | dataplane-unknown | 4 | masquerades", "pod self ipv4: unknown | dataplane-unknown"}},
		"an unknown fabric": {"provider: other, " + f(metalSubnet, behindNAT), onePool, "routing: direct, " + overlay, "", []string{
			"pod pod ipv4: unknown | fabric-unknown | 2", "pod internet ipv4: delivered as nat-gateway"}},
		"nothing but the pods' addresses": {"", "", overlay, "", []string{"pod pod ipv4: delivered as pod", "pod internet ipv4: unknown | egress-unknown"}},
		"a pool of one has no other node": {f(metalSubnet, behindNAT), "{name: a, count: 1}, {name: b, count: 1}", overlay, "", []string{
			"pod@a pod@a ipv4: unknown | flow-unknown", "pod@a pod@b ipv4: delivered as pod"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := worldOf(t, c.network, c.nodes, c.pods, c.rest)
			for _, want := range c.want {
				wantFlow(t, w, want)
			}
		})
	}
}

func TestCountCostsNothing(t *testing.T) {
	for _, count := range []int{2, 60_000} {
		w := worldOf(t, "subnets: [{name: a, cidrs: 10.0.0.0/8}]", fmt.Sprintf("{name: w, count: %d}", count), "cidrs: 100.64.0.0/10, blockSize: {ipv4: 26}")
		if len(w.Nodes) != 2 {
			t.Errorf("%d nodes are played by %d, want 2", count, len(w.Nodes))
		}
	}
}

func TestStepsShowEachAddress(t *testing.T) {
	w := worldOf(t, fmt.Sprintf(awsSubnet, inPublic), onePool, overlay)
	a := w.Ask(fleet.Flow{From: cluster.Party{Kind: cluster.PodParty}, To: cluster.Party{Kind: cluster.InternetParty}, Family: cluster.IPv4})
	var ours []string // the cluster's end of the packet, each time that it changes
	for _, s := range w.Steps(a.Trips[0].Conn) {
		own := map[bool]string{false: s.Source.String(), true: s.Destination.String()}[s.Reply]
		if len(ours) == 0 || ours[len(ours)-1] != own {
			ours = append(ours, own)
		}
		if s.Position.Line == 0 {
			t.Errorf("the step at %s has no line", s.At)
		}
	}
	if got, want := strings.Join(ours, " "), "10.244.0.2 10.0.0.4 11.23.0.1 10.0.0.4 10.244.0.2"; got != want {
		t.Errorf("the address goes %s, want %s", got, want)
	}
}
