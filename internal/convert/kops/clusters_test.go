package kops_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
)

type fataler interface{ Fatalf(string, ...any) }

func load(t fataler, texts ...string) *cluster.Cluster {
	var files []input.File
	for i, text := range texts {
		files = append(files, input.File{Name: fmt.Sprint(i + 1), Data: []byte(text)})
	}
	c, err := input.Load(files)
	if err != nil {
		t.Fatalf("%v\n%s", err, strings.Join(texts, "\n=====\n"))
	}
	return c
}

func checked(t fataler, c *cluster.Cluster) *check.Result {
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return check.Run(w)
}

func manifest(cloud, provider, subnets, more string) string {
	return fmt.Sprintf(`apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: c}
spec: {cloudProvider: %s, networking: {%s}, subnets: [%s], %s}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec: {role: Node, machineType: m5.large, maxSize: 40, subnets: [a, b]}
`, cloud, provider, subnets, more)
}

// These are the clusters that kOps makes when it is told little more than the provider.
func TestNoWorkingClusterIsRefused(t *testing.T) {
	judge := func(name, text string, known bool) {
		for _, f := range checked(t, load(t, text)).Findings {
			if f.Severity == check.Error || known && f.Severity == check.Warning {
				t.Errorf("%s: %s: %s", name, f.ID, f.Message)
			}
		}
	}
	everywhere := []string{"cilium: {}", "calico: {}", "flannel: {backend: vxlan}", "kubenet: {}", "kindnet: {}", "kopeio: {}", "kuberouter: {}", "cni: {}"}
	own := map[string][]string{"aws": {"amazonvpc: {}", "cilium: {ipam: eni, enableNodePort: true}"}, "gce": {"gce: {}"}}
	for _, cloud := range []string{"aws", "gce", "azure", "digitalocean", "hetzner", "openstack", "scaleway", "linode", "metal"} {
		for _, provider := range append(own[cloud], everywhere...) {
			for _, kind := range []string{"Public", "Private"} {
				subnets := fmt.Sprintf("{name: a, zone: a, type: %s}, {name: b, zone: b, type: %[1]s}, {name: u, zone: a, type: Utility}", kind)
				known := own[cloud] != nil && provider != "cni: {}" && (provider != "kindnet: {}" || cloud != "aws")
				judge(cloud+" "+provider+" "+kind, manifest(cloud, provider, subnets, ""), known)
			}
		}
	}
	for _, provider := range []string{"cilium: {}", "calico: {}", "kindnet: {}", "cni: {}"} {
		for _, kind := range []string{"Public", "Private", "DualStack"} {
			subnets := fmt.Sprintf("{name: a, zone: a, type: %s, ipv6CIDR: '/64#0'}, {name: b, zone: b, type: %[1]s, ipv6CIDR: '/64#1f'}", kind)
			judge("IPv6 "+provider+" "+kind, manifest("aws", provider, subnets, "nonMasqueradeCIDR: '::/0'"), provider != "cni: {}")
		}
	}
}

func TestASpecKnowsRoutesThatTheManifestCannot(t *testing.T) {
	shared := manifest("aws", "cilium: {}", "{name: a, type: Private, id: subnet-1}, {name: b, type: Private, egress: External}", "")
	const routes = "apiVersion: plumbline/v1\nnetwork: {subnets: [{name: b, egress: nat-gateway}]}"
	for _, c := range []*cluster.Cluster{load(t, shared, routes), load(t, routes, shared)} {
		if a, b := c.Subnet("a").Egress, c.Subnet("b").Egress; !a.Unknown || b.V.Kind != cluster.NATGateway {
			t.Errorf("got %v and %v, want unknown and the spec's", a, b)
		}
	}
}
