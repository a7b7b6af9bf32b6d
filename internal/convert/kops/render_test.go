package kops_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/kops"
)

func render(c *cluster.Cluster) (string, error) {
	var pools []*cluster.Pool
	for i := range c.Nodes {
		pools = append(pools, &c.Nodes[i])
	}
	text, err := kops.Targets()[0].Render(c, pools)
	return string(text), err
}

const (
	header  = "apiVersion: plumbline/v1\n"
	network = "network: {provider: aws, cidrs: [10.0.0.0/16], subnets: [{name: a, zone: x, cidrs: [10.0.0.0/20], egress: nat-gateway}]}\n"
	overlay = "cidrs: [100.96.0.0/11]"
)

func TestRendered(t *testing.T) {
	for _, tc := range []struct{ pods, want, never string }{
		{"dataplane: cilium, " + overlay, "tunnel: vxlan\n      disableMasquerade: false\n      enableBPFMasquerade: false", "kubeProxy"},
		{"dataplane: cilium, networkPolicy: true, addresses: aws-eni", "disableMasquerade: false\n      enableBPFMasquerade: true\n      enableNodePort: true\n---", "extraConfig"},
		{"dataplane: cilium, addresses: aws-eni", "kubeProxy:\n    enabled: false", "egress-masquerade"},
		{"dataplane: cilium, addresses: aws-eni, masquerade: false", "disableMasquerade: true\n      enableBPFMasquerade: false", "kubeProxy"},
		{"dataplane: cilium, addresses: aws-eni, options: {enable-bpf-masquerade: no}", "egress-masquerade-interfaces: eth+ en+", "enableBPFMasquerade: true"},
		{"dataplane: cilium, addresses: aws-eni, masquerade: {except: [10.0.0.0/8]}", "ipv4-native-routing-cidr: 10.0.0.0/8", "ip-masq-agent"},
		{"dataplane: cilium, alongside: multus, " + overlay, "cniExclusive: false", "cni:"},
		{"dataplane: cilium, mtu: 1400, options: {a: \"x\\n---\\ny: 1\"}, " + overlay, "mtu: \"1450\"\n        enable-policy: never\n        a: |-\n          x\n          ---\n          y: 1\n---", "\ny: 1"},
		{"dataplane: amazon-vpc", "name: AWS_VPC_K8S_CNI_EXTERNALSNAT\n          value: \"false\"", "EXCLUDE"},
		{"dataplane: amazon-vpc, options: {A: 1}", "name: A\n          value: \"1\"\n---", "cilium"},
		{"dataplane: calico, tunnel: vxlan, " + overlay, "vxlanMode: Always\n      awsSrcDstCheck: DoNothing", "ipip"},
		{"dataplane: flannel, masquerade: {except: [100.64.0.0/10]}, " + overlay, "nonMasqueradeCIDR: 100.64.0.0/10\n  podCIDR: 100.96.0.0/11", "udp"},
	} {
		text, err := render(load(t, header+network+"pods: {"+tc.pods+"}"))
		if err != nil || !strings.Contains(text, tc.want) || strings.Contains(text, tc.never) {
			t.Errorf("%s: got %v and\n%s\nwant %q, and no %q", tc.pods, err, text, tc.want, tc.never)
		}
	}
}

func TestInexpressible(t *testing.T) {
	for _, tc := range []struct{ spec, want string }{
		{"pods: {" + overlay + "}", "dataplane plumbline"},
		{"pods: {dataplane: cilium, cidrs: [100.96.0.0/11, 'fd00::/56']}", "pods with both families"},
		{"pods: {dataplane: cilium, cidrs: ['fd00::/56']}", "IPv6 pods whose addresses"},
		{"pods: {dataplane: cilium, masquerade: {except: [192.168.0.0/16]}, " + overlay + "}", "ip-masq-agent"},
		{"pods: {dataplane: cilium, addresses: aws-eni, masquerade: false, options: {enable-bpf-masquerade: true}}", "Cilium's agent stops"},
		{"pods: {dataplane: calico, masquerade: false, " + overlay + "}", "calico without masquerade"},
		{"pods: {dataplane: flannel, cidrs: [10.0.128.0/17]}", "may not overlap the network"},
		{"pods: {dataplane: cilium, routing: direct, " + overlay + "}\nnodes: [{sourceDestCheck: false}]", "this sourceDestCheck: kOps has the source/destination check on with this provider, and pod -> pod over IPv4 would be dropped"},
		{"pods: {dataplane: calico, " + overlay + "}\nnodes: [{interfaces: [{name: eth1, cidr: 192.168.0.0/24}]}]", `nodeIP "primary"`},
		{"pods: {dataplane: amazon-vpc}\nnodes: [{name: p}, {name: q, pods: {masquerade: false}}]", `pools "p" and "q" differ`},
	} {
		if text, err := render(load(t, header+network+tc.spec)); err == nil || !strings.Contains(err.Error(), "kops cannot express ") || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v and\n%s\nwant %q", tc.spec, err, text, tc.want)
		}
	}
}

// drawSpec leans to what kOps can express. It returns the network and nodes, and the rest.
func drawSpec(t *rapid.T) (base, rest string) {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
	rarely := func(choices ...string) string { return pick(append(make([]string, 2*len(choices)), choices...)...) }
	provider := pick("aws", "aws", "aws", "gcp", "metal", "other")
	ipv6 := provider == "aws" && rarely("yes") != ""
	var subnets strings.Builder
	for i := range rapid.IntRange(1, 2).Draw(t, "subnets") {
		cidrs := pick(fmt.Sprintf("cidrs: [10.0.%d.0/24],", i), fmt.Sprintf("cidrs: [10.0.%d.0/24, '2600:0:0:%[1]d::/64'],", i), "unnumbered: [ipv4, ipv6],")
		if ipv6 {
			cidrs = pick(fmt.Sprintf("cidrs: [10.0.%d.0/24, '2600:0:0:%[1]d::/64'],", i), fmt.Sprintf("cidrs: ['2600:0:0:%d::/64'], dns64: true, nat64: true,", i))
		}
		fmt.Fprintf(&subnets, "{name: s%d, %s egress: %s, egress6: %s},", i, cidrs,
			pick("nat-gateway", "nat-gateway", "internet-gateway", "none", "unknown", "'peer:far'"), pick("egress-only", "internet-gateway", "none", "unknown"))
	}
	base = header + fmt.Sprintf("network: {provider: %s, subnets: [%s], peers: [{name: far, cidrs: [192.168.0.0/16]}], %s}\nnodes: [{name: w, %s}]\n",
		provider, subnets.String(), pick("cidrs: [10.0.0.0/16],", "cidrs: [10.0.0.0/16, 10.1.0.0/16],", "")+rarely("routesPods: true,")+rarely("endpoints: [s3, sts],"),
		rarely("publicIP: true,", "publicIP: false,")+rarely("sourceDestCheck: false,")+rarely("metadataHopLimit: 1,")+rarely("count: 1,", "count: 5,")+
			rarely("instanceType: m5.large,")+rarely("clusterDNS: 172.30.0.10,")+map[bool]string{true: "prefixDelegation: true"}[ipv6])
	if ipv6 {
		return base, "pods: {dataplane: " + pick("cilium", "calico") + ", addresses: aws-eni, families: ipv6, masquerade: false}"
	}
	choices := []string{"cilium, " + overlay, "calico, " + overlay, "flannel, " + overlay, "kubenet, " + overlay}
	switch provider {
	case "aws":
		choices = append(choices, "cilium, addresses: aws-eni", "amazon-vpc")
	case "gcp":
		choices = append(choices, "kubenet, addresses: gcp-alias, "+overlay)
	}
	return base, fmt.Sprintf("pods: {dataplane: %s, families: ipv4, %s}\n%s", pick(choices...),
		rarely("masquerade: false,", "masquerade: {except: [100.64.0.0/10]},", "masquerade: {except: [192.168.0.0/16]},", "masquerade: {ipv4: false, always: [192.168.0.0/16]},")+
			rarely("routing: direct,", "routing: cross-subnet,")+rarely("tunnel: geneve,", "tunnel: wireguard,"),
		rarely("services: {cidrs: [172.30.0.0/16]}", "services: {cidrs: [172.30.0.0/16], nodeLocalDNS: [169.254.20.10]}"))
}

func flows(t fataler, c *cluster.Cluster) map[string]string {
	all := map[string]string{}
	for _, a := range checked(t, c).Flows {
		all[fmt.Sprint(a.Flow)] = fmt.Sprint(a.Fate)
	}
	return all
}

func TestReadingBackGivesTheSameFlows(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rendered, all := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		base, rest := drawSpec(t)
		c := load(t, base+rest)
		text, err := render(c)
		if all++; err != nil {
			if !strings.Contains(err.Error(), "kops cannot express") || strings.Contains(err.Error(), "hold together") {
				t.Fatalf("%v\n%s", err, base+rest)
			}
			return
		}
		rendered++
		load(t, text)
		back := load(t, base, text)
		if diff := cmp.Diff(flows(t, c), flows(t, back)); diff != "" || len(back.Refusals(&back.Nodes[0])) > 0 || len(back.Remarks) > 0 {
			t.Fatalf("%s%s\n%s\n%s%v", base, rest, text, diff, back.Remarks)
		}
	})
	if rendered < all/4 {
		t.Errorf("only %d of %d specs were rendered", rendered, all)
	}
}
