package kops

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
)

func converted(t *testing.T, text string) (cluster.Description, cluster.Problems) {
	t.Helper()
	documents, problems := document.Parse("f", []byte(text))
	if problems != nil {
		t.Fatal(problems)
	}
	read := Read(documents)
	d := cluster.Merge(read.Fallback, read.Description)
	d.Nodes = read.Description.Nodes
	return d, read.Problems
}

// valid converts a manifest that must also resolve.
func valid(t *testing.T, text string) cluster.Description {
	t.Helper()
	d, problems := converted(t, text)
	if problems != nil {
		t.Fatal(problems)
	}
	if _, err := cluster.Resolve(d); err != nil {
		t.Fatal(err)
	}
	return d
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// lookup finds a setting by a path such as "Nodes.0.Count", and prints it.
func lookup(d cluster.Description, path string) (string, cluster.Source) {
	v := reflect.ValueOf(d)
	for step := range strings.SplitSeq(path, ".") {
		if i, err := strconv.Atoi(step); err == nil {
			v = v.Index(i)
		} else if v.Kind() == reflect.Map {
			v = v.MapIndex(reflect.ValueOf(step))
		} else {
			v = v.FieldByName(step)
		}
	}
	src := v.FieldByName("Source").Interface().(cluster.Source)
	switch values := v.MethodByName("Values"); {
	case !src.IsSet():
		return "unset", src
	case src.Unknown:
		return "unknown", src
	case values.IsValid():
		return strings.ReplaceAll(fmt.Sprint(values.Call(nil)[0]), " ", ","), src
	default:
		return fmt.Sprint(v.FieldByName("V")), src
	}
}

func TestValuesAndSources(t *testing.T) {
	d := valid(t, fixture(t, "v1alpha2.yaml"))
	for path, want := range map[string]string{
		"Name":                     "shop.example.com written f:4:3",
		"Network.Provider":         "aws written f:6:3",
		"Network.CIDRs":            "[10.8.0.0/16,10.9.0.0/16] written f:8:3",
		"Network.Subnets.0.Egress": "internet-gateway written f:18:38",
		"Network.Subnets.1.Egress": "nat-gateway written f:19:40",
		"Pods.Dataplane":           "cilium written f:14:5",
		"Pods.Addresses":           "aws-eni written f:15:7",
		"Pods.Masquerade.IPv4":     "false written f:16:7",
		"Pods.Masquerade.IPv6":     "false default f:14:5",
		"Services.CIDRs":           "[100.64.0.0/13] default f:10:3",
		"Services.DNS":             "[100.64.0.10] default f:10:3",
		"Nodes.0.Count":            "1 default f:26:1",
		"Nodes.0.PublicIP":         "false default f:19:40",
		"Nodes.0.MaxPods":          "10 written f:12:19",
		"Nodes.0.MetadataHopLimit": "1 default f:26:1",
		"Nodes.0.NodeIP":           "primary written f:15:7",
		"Nodes.1.InstanceType":     "m5.xlarge written f:38:3",
		"Nodes.1.Count":            "12 written f:39:3",
		"Nodes.1.PublicIP":         "false written f:40:3",
		"Nodes.1.MaxPods":          "20 written f:11:13",
		"Nodes.1.MetadataHopLimit": "3 written f:41:22",
		"Nodes.1.Subnets":          "[open] written f:42:3",
	} {
		value, src := lookup(d, path)
		origin := map[cluster.Origin]string{cluster.Written: "written", cluster.Default: "default"}[src.Origin]
		if got := fmt.Sprintf("%s %s %s", value, origin, src.Pos); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
	if len(d.Nodes) != 2 || d.Assumptions != nil || d.Remarks != nil {
		t.Errorf("got %d pools and assumptions %q, want the two that are no bastion, and none", len(d.Nodes), d.Assumptions)
	}
}

func TestVersionsMeanTheSame(t *testing.T) {
	diff := cmp.Diff(valid(t, fixture(t, "v1alpha2.yaml")), valid(t, fixture(t, "v1alpha3.yaml")),
		cmpopts.IgnoreTypes(cluster.Pos{}), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}))
	if diff != "" {
		t.Errorf("(-v1alpha2 +v1alpha3):\n%s", diff)
	}
}

func TestDroppedSpellings(t *testing.T) {
	for _, tc := range []struct{ file, old, new, path, value, at, instead string }{
		{"v1alpha2.yaml", "disableMasquerade: true", "masquerade: false", "Pods.Masquerade.IPv4", "true", "f:16:7", "spec.networking.cilium.disableMasquerade: true"},
		{"v1alpha3.yaml", "masquerade: false", "disableMasquerade: true", "Pods.Masquerade.IPv4", "true", "f:17:7", "spec.networking.cilium.masquerade: false"},
		{"v1alpha2.yaml", "disableMasquerade", "disableMasqerade", "Pods.Masquerade.IPv4", "true", "f:16:7", "spec.networking.cilium.disableMasquerade"},
		{"v1alpha2.yaml", "associatePublicIp: false", "associatePublicIP: false", "Nodes.1.PublicIP", "true", "f:40:3", "spec.associatePublicIp"},
		{"v1alpha2.yaml", "disableMasquerade: true", "installIptablesRules: false", "Pods.Masquerade.IPv4", "true", "f:16:7", "spec.networking.cilium.IPTablesRulesNoinstall: true"},
		{"v1alpha2.yaml", "    cilium:", "    podCIDR: 100.70.0.0/16\n    cilium:", "Pods.Dataplane", "cilium", "f:14:5", "spec.podCIDR"},
		{"v1alpha2.yaml", "type: Private", "Egress: External, type: Private", "Network.Subnets.1.Egress", "nat-gateway", "f:19:40", "spec.subnets[1].egress"},
		{"v1alpha2.yaml", "disableMasquerade: true", "enablePolicy: never", "Pods.NetworkPolicy", "true", "f:16:7", "enable-policy in extraConfig"},
	} {
		d := valid(t, strings.Replace(fixture(t, tc.file), tc.old, tc.new, 1))
		if got, _ := lookup(d, tc.path); got != tc.value || len(d.Remarks) != 1 {
			t.Errorf("%s in %s: got %s and %v", tc.new, tc.file, got, d.Remarks)
		} else if r := d.Remarks[0]; r.Kind != cluster.KeyIgnored || r.Pos.String() != tc.at || !strings.HasSuffix(r.Message, " "+tc.instead) {
			t.Errorf("%s in %s: got %v", tc.new, tc.file, r)
		}
	}
}

// keys are those of a Cluster's spec, and "group" those of its one InstanceGroup.
type keys map[string]string

func manifestWith(changes keys) string {
	all := keys{
		"cloudProvider": "aws", "networking": "{cilium: {}}", "group": "role: Node",
		"subnets": "[{name: a, type: Public, cidr: 172.20.0.0/20}]",
	}
	maps.Copy(all, changes)
	var text strings.Builder
	text.WriteString("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: c}\nspec:\n")
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if key != "group" {
			text.WriteString("  " + key + ": " + all[key] + "\n")
		}
	}
	if all["group"] == "" {
		return text.String()
	}
	return text.String() + "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: g}\nspec: {" + all["group"] + "}\n"
}

func TestMeanings(t *testing.T) {
	expand := strings.NewReplacer("Subnet.", "Network.Subnets.0.", "Pool.", "Nodes.0.", "Peer.", "Network.Peers.0.")
	network := func(text string) keys { return keys{"networking": "{" + text + "}"} }
	subnet := func(text string) keys { return keys{"subnets": "[{name: a, " + text + "}]"} }
	for _, tc := range []struct {
		name    string
		keys    keys
		want    string
		assumes string
	}{
		{"defaults", nil, `Network.CIDRs=[172.20.0.0/16] Pods.CIDRs=[100.96.0.0/11] Pods.Families=[ipv4] Pods.Tunnel=vxlan
			Pods.Masquerade.IPv4=true Pool.NodeIP=unpinned Pool.SourceDestCheck=true Pool.PublicIP=true Pool.Count=2
			Pool.Subnets=[a] Pool.ClusterDNS=[100.64.0.10] Network.RoutesPods.IPv4=false Subnet.Egress6=none`, ""},
		{"own ranges", keys{"nonMasqueradeCIDR": "10.0.0.0/9", "serviceClusterIPRange": "10.1.0.0/16"},
			"Pods.CIDRs=[10.64.0.0/10] Services.DNS=[10.1.0.10]", ""},
		{"controller's range", keys{"podCIDR": "100.96.0.0/12", "kubeControllerManager": "{clusterCIDR: 100.100.0.0/16, nodeCIDRMaskSize: 25}"},
			"Pods.CIDRs=[100.100.0.0/16] Pods.BlockSize.IPv4=25", ""},
		{"node-local DNS", keys{"kubeDNS": "{nodeLocalDNS: {enabled: true}}"},
			"Services.DNS=[100.64.0.10] Services.NodeLocalDNS=[169.254.20.10] Pool.ClusterDNS=[169.254.20.10]", ""},
		{"group's kubelet", keys{"kubelet": "{maxPods: 5, clusterDNS: 10.0.0.1}", "group": "kubelet: {maxPods: 7}"},
			"Pool.MaxPods=7 Pool.ClusterDNS=[10.0.0.1]", ""},
		{"Karpenter", keys{"group": "manager: Karpenter"}, "Pool.Count=unset", ""},
		{"mixed types", keys{"group": `machineType: "m5.large,c5.large"`}, "Pool.InstanceType=m5.large", "mixes instance types"},
		{"no groups", keys{"group": ""}, "Pool.Name=unset Pool.MetadataHopLimit=1", "no InstanceGroup"},
		{"existing VPC", keys{"networkID": "vpc-1"}, "Network.CIDRs=unset", "existing network"},

		{"ENI", network("cilium: {ipam: eni}"), "Pods.CIDRs=unset Pods.Routing.IPv4=unset Pods.Masquerade.IPv4=true Pool.NodeIP=primary", ""},
		{"extraConfig", network("cilium: {cniExclusive: no, extraConfig: {ipam: eni, enable-ipv4-masquerade: false}}"),
			"Pods.Addresses=aws-eni Pool.NodeIP=unpinned Pods.Options.enable-ipv4-masquerade=false Pods.Options.cni-exclusive=false", ""},
		{"no tunnel", network("cilium: {tunnel: disabled}"), "Pods.Routing.IPv4=direct", "neither a tunnel"},
		{"VPC CNI", network("amazonvpc: {env: [{name: POD_MTU, value: 1500}]}"),
			"Pods.Dataplane=amazon-vpc Pods.CIDRs=unset Pods.Options.POD_MTU=1500 Pool.NodeIP=primary", ""},
		{"Calico", network("calico: {}"), "Pods.Routing.IPv4=cross-subnet Pods.Tunnel=ipip Pool.SourceDestCheck=false", ""},
		{"Calico set", network("calico: {encapsulationMode: vxlan, vxlanMode: Always, awsSrcDstCheck: DoNothing, mtu: 1400}"),
			"Pods.Routing.IPv4=tunnel Pods.Tunnel=vxlan Pool.SourceDestCheck=true Pods.MTU=1400", ""},
		{"Calico with WireGuard", network("calico: {wireguardEnabled: true}"), "Pods.Routing.IPv4=tunnel Pods.Tunnel=wireguard", ""},
		{"Calico with a CNI", network("calico: {}, cni: {usesSecondaryIP: true}"),
			"Pods.Dataplane=calico Pods.Alongside=[multus] Pool.NodeIP=primary", "taken to be Multus"},
		{"two dataplanes", network("cilium: {}, calico: {}"), "Pods.Dataplane=cilium Pods.Alongside=[calico]", ""},
		{"kubenet", network("kubenet: {}"),
			"Network.RoutesPods.IPv4=true Pool.SourceDestCheck=false Pods.Link=routed Pods.Masquerade.Except=[100.64.0.0/10]", ""},
		{"flannel", network("flannel: {}"), "Pods.Dataplane=flannel Pods.Masquerade.Except=[100.64.0.0/10]", "udp backend"},
		{"kindnet", network("kindnet: {}"),
			"Pods.Dataplane=other Pods.Routing.IPv4=direct Pods.Masquerade.Except=[172.20.0.0/16,100.96.0.0/11,100.64.0.0/13]", ""},
		{"kopeio", network("kopeio: {}"), "Pods.Dataplane=other Pods.Routing.IPv4=tunnel Pods.Masquerade.IPv4=true", ""},
		{"kube-router", network("kuberouter: {}"),
			"Pods.Routing.IPv4=cross-subnet Pods.Tunnel=ipip Pods.Masquerade.IPv4=true Pool.SourceDestCheck=false", "kube-router"},
		{"own CNI", network("cni: {}"), "Pods.Dataplane=other Pods.Addresses=unset Pool.SourceDestCheck=unknown", ""},
		{"retired", network("weave: {}"), "Pods.Dataplane=other", "kOps refuses spec.networking.weave"},

		{"existing NAT", subnet("type: Private, cidr: 172.20.0.0/20, egress: nat-1"), "Subnet.Egress=nat-gateway Pool.PublicIP=false", ""},
		{"transit gateway", subnet("type: Private, cidr: 172.20.0.0/20, egress: tgw-1"), "Subnet.Egress=unknown", ""},
		{"NAT instance", subnet("type: Private, cidr: 172.20.0.0/20, egress: i-1"), "Subnet.Egress=unknown", ""},
		{"external", subnet("type: Public, cidr: 172.20.0.0/20, egress: External"), "Subnet.Egress=unknown Pool.PublicIP=true", ""},
		{"shared", subnet("type: Private, id: subnet-1, egress: nat-1"), "Subnet.Egress=unknown Subnet.Unnumbered=[ipv4]", ""},
		{"additional routes", keys{"subnets": `[{name: a, zone: x, type: Private}, {name: c, zone: y, type: Private},
    {name: b, zone: x, type: Private, additionalRoutes: [{cidr: 10.1.0.0/16, target: pcx-1}, {cidr: 10.2.0.0/16, target: igw-1}]}]`},
			"Peer.Name=pcx-1 Peer.CIDRs=[10.1.0.0/16] Peer.Subnets=[a,b]", "additional route"},
		{"route to an instance", subnet("type: Private, additionalRoutes: [{cidr: 10.1.0.0/16, target: i-1}]"), "Peer.Name=i-1 Peer.Subnets=[a]", ""},
		{"added default route", subnet("type: Private, ipv6CIDR: '/64#a', additionalRoutes: [{cidr: '::/0', target: eigw-1}, {cidr: '64:ff9b::/96', target: nat-1}]"),
			"Subnet.Egress6=egress-only Subnet.NAT64=true Subnet.Unnumbered=[ipv4,ipv6]", ""},
		{"default route to a gateway", subnet("type: Private, ipv6CIDR: '/64#1', additionalRoutes: [{cidr: '::/0', target: tgw-1}]"), "Subnet.Egress6=unknown", ""},
		{"excerpt", keys{"cloudProvider": "~", "subnets": "~", "group": "subnets: [x]"}, "Network.Provider=unset Network.CIDRs=unset Subnet.Name=x Pods.Dataplane=cilium", ""},
		{"IPv6", keys{"nonMasqueradeCIDR": "'::/0'", "subnets": "[{name: a, type: Private, ipv6CIDR: '/64#1'}]"},
			`Pods.Addresses=aws-eni Pods.CIDRs=unset Pods.Families=[ipv6] Pods.Masquerade.IPv4=false Pool.PrefixDelegation=true
			Subnet.Unnumbered=[ipv6] Subnet.Egress=none Subnet.Egress6=egress-only Subnet.DNS64=true Subnet.NAT64=true
			Services.DNS=[fd00:5e4f:ce::a]`, ""},
		{"dual-stack subnet", keys{"nonMasqueradeCIDR": "'::/0'", "subnets": "[{name: a, type: DualStack, ipv6CIDR: '2001:db8::/64'}]"},
			"Subnet.Unnumbered=[ipv4] Subnet.Egress=nat-gateway Subnet.DNS64=false Pool.Subnets=[a]", ""},

		{"GCE", keys{"cloudProvider": "gce"}, "Network.Provider=gcp Network.CIDRs=unset Pool.SourceDestCheck=false Pool.MetadataHopLimit=unset", ""},
		{"GCE aliases", keys{"cloudProvider": "gce", "networking": "{gce: {}}", "subnets": "[{name: a, type: Private, cidr: 10.0.16.0/20}]"},
			"Pods.Addresses=gcp-alias Pods.CIDRs=[10.4.0.0/14] Services.CIDRs=[10.1.0.0/16] Pods.Masquerade.Except=[10.0.0.0/8] Pool.SourceDestCheck=true",
			"stand in"},
		{"IPv6 on GCE", keys{"cloudProvider": "gce", "nonMasqueradeCIDR": "'::/0'"}, "Pods.Addresses=unknown Subnet.Unnumbered=[ipv6]", ""},
		{"Azure", keys{"cloudProvider": "azure", "subnets": "[{name: a, type: Public}]", "networking": "{calico: {}}"},
			"Network.Provider=other Network.CIDRs=[10.0.0.0/16] Subnet.Egress=unknown Pods.Tunnel=vxlan Pods.Routing.IPv4=tunnel", ""},
		{"Hetzner", keys{"cloudProvider": "hetzner"}, "Pool.NodeIP=primary Pool.SourceDestCheck=unset", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			d := valid(t, manifestWith(tc.keys))
			for claim := range strings.FieldsSeq(tc.want) {
				path, want, _ := strings.Cut(claim, "=")
				if got, _ := lookup(d, expand.Replace(path)); got != want {
					t.Errorf("%s: got %s, want %s", path, got, want)
				}
			}
			if got := strings.Join(d.Assumptions, "\n"); !strings.Contains(got, tc.assumes) || (got == "") != (tc.assumes == "") {
				t.Errorf("got assumptions %q, want %q", got, tc.assumes)
			}
		})
	}
}

func TestProblems(t *testing.T) {
	whole := manifestWith(nil)
	_, group, _ := strings.Cut(whole, "---\n")
	for _, tc := range []struct{ text, want string }{
		{strings.Replace(group, "InstanceGroup", "SSHCredential", 1), "f:1:1: the kOps manifest has no Cluster"},
		{whole + "---\n" + manifestWith(keys{"group": ""}), "f:14:1: a second kOps Cluster; the first is at f:1:1"},
		{whole + "---\n" + group, `f:16:12: InstanceGroup "g" is given twice, first at f:11:12`},
		{strings.Replace(whole, "v1alpha2", "v1alpha1", 1), `f:1:13: apiVersion: expected kops.k8s.io/v1alpha2 or kops.k8s.io/v1alpha3, found "kops.k8s.io/v1alpha1"`},
		{strings.Replace(whole, "InstanceGroup", "InstanceGrup", 1), `f:10:1: unknown kOps kind "InstanceGrup"`},
		{strings.Replace(whole, "name: g", "name: g, labels: {kops.k8s.io/cluster: d}", 1), `f:11:51: the InstanceGroup belongs to cluster "d", not "c"`},
		{manifestWith(keys{"cloudProvider": "~", "channel": "stable"}), "f:4:1: the Cluster has no spec.cloudProvider"},
		{manifestWith(keys{"cloudProvider": "{aws: {}}"}), "f:5:18: spec.cloudProvider: expected a single value, found a mapping"},
		{manifestWith(keys{"cloudProvider": "gcp"}), `f:5:3: unknown kOps cloud "gcp"`},
		{manifestWith(keys{"networking": "{cilium: true}"}), `f:6:24: spec.networking.cilium: expected a mapping, found "true"`},
		{manifestWith(keys{"networking": "{cilium: {}, kindnet: {}}"}), "f:6:28: spec.networking.kindnet is a second networking provider, beside spec.networking.cilium"},
		{manifestWith(keys{"networking": "{gce: {}}"}), "f:6:16: spec.networking.gce needs the cloud gce"},
		{manifestWith(keys{"networkCIDR": "10.0.0.1/16"}), `f:6:16: spec.networkCIDR: "10.0.0.1/16" has host bits set: the aligned range is 10.0.0.0/16`},
		{manifestWith(keys{"subnets": "[]"}), "f:7:3: the Cluster has no spec.subnets"},
		{manifestWith(keys{"subnets": "~", "channel": "stable"}), "f:4:1: the Cluster has no spec.subnets"},
		{manifestWith(keys{"subnets": "[{name: a, type: Private, additionalRoutes: [{target: i-1}]}]"}), "f:7:57: spec.subnets[0].additionalRoutes[0] needs a cidr and a target"},
		{manifestWith(keys{"subnets": "[{name: a}]"}), `f:7:13: subnet "a" has no type`},
		{manifestWith(keys{"subnets": "[{name: a, type: Private, egress: x}]"}), `f:7:46: spec.subnets[0].egress: expected External, or an ID that starts with nat-, eipalloc-, i- or tgw-, found "x"`},
		{manifestWith(keys{"group": "maxSize: many"}), `f:12:17: spec.maxSize: expected a whole number, found "many"`},
	} {
		_, problems := converted(t, tc.text)
		var got []string
		for _, p := range problems {
			got = append(got, p.Pos.String()+": "+p.Message)
		}
		if !slices.Equal(slices.Compact(got), []string{tc.want}) {
			t.Errorf("got %q\nwant %q", got, tc.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(manifestWith(keys{"subnets": "[{name: a, type: Private, ipv6CIDR: '/64#1', additionalRoutes: [{cidr: '::/0', target: i-1}]}]"}))
	f.Add(manifestWith(keys{"cloudProvider": "gce", "networking": "{kindnet: {masquerade: {}}}"}))
	f.Add(manifestWith(keys{"cloudProvider": "~", "subnets": "~", "nonMasqueradeCIDR": "'::/0'", "group": "subnets: [x]"}))
	f.Fuzz(func(t *testing.T, text string) {
		roots, _ := document.Parse("f", []byte(text))
		read := Read(slices.DeleteFunc(roots, func(root *document.Node) bool { return !Recognize(root) }))
		if read.Problems != nil || read.Description.Pos.Line == 0 {
			return
		}
		c, err := cluster.Resolve(cluster.Merge(read.Fallback, read.Description))
		if err != nil {
			return
		}
		if _, err := render(c, []*cluster.Pool{&c.Nodes[0]}); err != nil && !errors.As(err, new(cluster.Problems)) {
			t.Errorf("rendering fails with no place: %v", err)
		}
	})
}
