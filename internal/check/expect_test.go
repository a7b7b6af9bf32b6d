package check_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/check"
)

func TestExpectations(t *testing.T) {
	f := fmt.Sprintf
	noMasquerade := "addresses: aws-eni, masquerade: false"
	mixed := "{name: old, pods: {hairpin: false}}, {name: new}"
	for name, c := range map[string]struct {
		network, nodes, pods, rest string
		want                       []string
	}{
		"pods are expected wherever their node gets": {f(awsSubnet, inPublic), onePool, noMasquerade, "",
			[]string{"error no-public-address at 4: [pod -> internet (ipv4)]"}},
		"and nowhere else": {f(awsSubnet, "egress: none"), onePool, noMasquerade, "", nil},
		"or may get": {f(metalSubnet, "egress: unknown"), onePool, overlay + ", masquerade: false", "",
			[]string{"error no-return-route at 4: [pod -> internet (ipv4)]"}},
		"one cause is one finding": {f(awsSubnet, inPublic), onePool, noMasquerade, `expect: [{from: pod, to: "cloud:sts"}]`,
			[]string{"error no-public-address at 4: [pod -> internet (ipv4) pod -> cloud:sts (ipv4)]"}},
		"an unknown flow is a warning": {f(awsSubnet, "egress: unknown"), onePool, noMasquerade, "",
			[]string{"warning egress-unknown at 2: [pod -> internet (ipv4)]"}},
		"a door declared closed": {f(awsSubnet, inPublic), onePool, noMasquerade, "expect: [{from: pod, to: internet, verdict: dropped}]", nil},
		"a door declared closed, and open": {f(awsSubnet, behindNAT), onePool, noMasquerade, "expect: [{from: pod, to: internet, verdict: dropped}]",
			[]string{"error unexpected-verdict at 5: [pod -> internet (ipv4)]"}},
		"the later entry wins": {f(awsSubnet, behindNAT), onePool, noMasquerade,
			"expect: [{from: pod, to: internet, verdict: dropped}, {from: pod, to: internet}]", nil},
		"the wrong source": {f(awsSubnet, behindNAT) + f(office, ""), onePool, "addresses: aws-eni", `expect: [{from: pod, to: "peer:office", seenAs: pod}]`,
			[]string{"error unexpected-source at 4: [pod -> peer:office (ipv4)]"}},
		"an IPv4-only peer is asked for by ipv4Egress": {f(awsIPv6, "egress6: egress-only") + f(office, ""), onePool,
			"addresses: aws-eni, families: ipv6, ipv4Egress: true", `expect: [{from: pod, to: "peer:office"}]`, nil},
		"a pod range inside a peer's is not the peer's": {f(metalSubnet, behindNAT) + ", peers: [{name: all, cidrs: 0.0.0.0/0}]", onePool, overlay, "", nil},
		"a peer inside the pod range is lost": {f(metalSubnet, behindNAT) + ", peers: [{name: p, cidrs: 10.244.128.0/17}]", onePool, overlay, "",
			[]string{"error no-return-route at 4: [pod -> peer:p (ipv4)]"}},
		"pods need the nodes in some family": {`subnets: [{name: a, cidrs: "2001:db8::/64", egress: none}]`, onePool, overlay, "",
			[]string{"error no-address at 2: [pod -> node (ipv4)]"}},
		"an empty cluster is checked as it will be": {f(awsSubnet, inPublic), "{name: w, count: 0}", noMasquerade, "",
			[]string{"error no-public-address at 4: [pod -> internet (ipv4)]"}},
		"hairpin is hoped for": {f(metalSubnet, behindNAT), mixed, overlay, "", []string{"warning hairpin-off at 3: [pod -> self (ipv4)]"}},
		"or demanded, and partial breaks that": {f(metalSubnet, behindNAT), mixed, overlay, "expect: [{from: pod, to: self}]",
			[]string{"error hairpin-off at 3: [pod -> self (ipv4)]"}},
		"a pool's entry outranks the cluster's": {f(metalSubnet, behindNAT), mixed, overlay,
			"expect: [{from: pod@old, to: self, verdict: dropped}, {from: pod, to: self}]", nil},
		"partial can be declared": {f(metalSubnet, behindNAT), mixed, overlay, "expect: [{from: pod, to: self, verdict: partial}]", nil},
		"an ignored finding is a note": {f(awsSubnet, inPublic), onePool, noMasquerade, "ignore: [{id: no-public-address, reason: a proxy}]",
			[]string{"note no-public-address at 4: [pod -> internet (ipv4)]"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, finding := range check.Run(worldOf(t, c.network, c.nodes, c.pods, c.rest)).Findings {
				if len(finding.Flows) > 0 {
					got = append(got, f("%s %s at %d: %v", finding.Severity, finding.ID, finding.Position.Line, finding.Flows))
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("findings (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAPodRangeTooSmallToShowTheFlowsIsReported(t *testing.T) {
	for _, c := range []struct{ nodes, cidrs, want string }{
		{onePool, "10.244.0.0/24", "warning range-exhausted"},
		{onePool, "10.244.0.0/26", "error range-exhausted"},
		{"{name: w, count: 1}", "10.244.0.0/26", "error too-few-blocks"},
	} {
		found := check.Run(worldOf(t, fmt.Sprintf(metalSubnet, behindNAT), c.nodes, "cidrs: "+c.cidrs)).Findings
		if len(found) != 1 || fmt.Sprint(found[0].Severity, " ", found[0].ID) != c.want {
			t.Errorf("%s in %s: got %+v, want %s", c.nodes, c.cidrs, found, c.want)
		}
	}
}
