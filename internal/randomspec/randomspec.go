// Package randomspec draws valid specs over the whole space, for property tests.
package randomspec

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// A drawer writes a random valid spec, in YAML's flow style.
type drawer struct {
	t                  *rapid.T
	provider           string
	nodeFamilies       []string
	podFamilies        []string
	addresses          string
	subnets, peerNames []string
}

func (d *drawer) pick(choices ...string) string {
	// Rapid favours small numbers, which would make most specs plain; scrambling evens them out.
	return choices[(rapid.Uint64().Draw(d.t, "choice")*0x9e3779b97f4a7c15>>33)%uint64(len(choices))]
}

// sometimes returns "key: value" one time in n, and else nothing.
func (d *drawer) sometimes(n int, key string, values ...string) string {
	if d.pick(append([]string{"yes"}, make([]string, n-1)...)...) == "" {
		return ""
	}
	return key + ": " + d.pick(values...)
}

func (d *drawer) some(items ...string) string {
	return list(slices.DeleteFunc(slices.Clone(items), func(string) bool { return d.pick("in", "out", "out") == "out" })...)
}

func joined(items []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == "" }), ", ")
}

func list(items ...string) string     { return "[" + joined(items) + "]" }
func mapping(fields ...string) string { return "{" + joined(fields) + "}" }

func ranges(families []string, ipv4, ipv6 string) string {
	var out []string
	for _, f := range families {
		out = append(out, fmt.Sprintf("%q", map[string]string{"ipv4": ipv4, "ipv6": ipv6}[f]))
	}
	return list(out...)
}

// Seeded returns the spec of that seed. Each of its top-level keys stands on one line.
func Seeded(seed int) string { return specs.Example(seed) }

var specs = rapid.Custom(func(t *rapid.T) string {
	d := &drawer{t: t}
	d.provider = d.pick("metal", "metal", "aws", "aws", "aws", "gcp", "gcp", "other")
	d.nodeFamilies = strings.Fields(d.pick("ipv4", "ipv4", "ipv4 ipv6", "ipv4 ipv6", "ipv4 ipv6", "ipv6"))
	d.podFamilies = strings.Fields(d.pick("ipv4", "ipv4", "ipv4 ipv6", "ipv6 ipv4", "ipv6"))
	cloud := map[string]string{"aws": "aws-eni", "gcp": "gcp-alias"}[d.provider]
	if d.addresses = d.pick("node-blocks", "node-blocks", "node-local", cloud, cloud, cloud); d.addresses == "" {
		d.addresses = "node-blocks"
	}
	if len(d.nodeFamilies) == 1 && (d.addresses == cloud || d.pick("same", "same", "any") == "same") {
		d.podFamilies = d.nodeFamilies
	}
	d.subnets, d.peerNames = strings.Fields(d.pick("a", "a b")), strings.Fields(d.pick("", "office", "office", "office partner"))
	network, podSubnets := d.network()
	pools := []string{d.pool("blue", podSubnets)}
	if d.pick("one", "two") == "two" {
		pools = append(pools, d.pool("green", podSubnets))
	}
	lines := []string{
		"apiVersion: plumbline/v1", d.sometimes(5, "orchestrator", "nomad"), "network: " + network, "nodes: " + list(pools...), "pods: " + d.pods(),
		d.sometimes(2, "services", mapping("cidrs: "+ranges(d.podFamilies, "10.96.0.0/16", "fd00:96::/108"), d.sometimes(4, "nodeLocalDNS", "169.254.20.10"))),
		"expect: " + list("{from: internet, to: hostport}", "{from: internet, to: node}", "{from: node, to: self}", "{from: node, to: service}",
			"{from: pod, to: \"cloud:googleapis\"}", "{from: pod, to: \"cloud:sts\"}", "{from: pod, to: metadata}", "{from: pod, to: pod}",
			"{from: pod, to: 52.10.1.1}", "{from: node, to: neighbor}", "{from: pod@blue, to: node@blue}",
			d.peerFlows()),
	}
	return strings.Join(slices.DeleteFunc(lines, func(s string) bool { return s == "" }), "\n") + "\n"
})

func (d *drawer) peerFlows() string {
	if len(d.peerNames) == 0 {
		return ""
	}
	return `{from: "peer:office", to: hostport}, {from: "peer:office", to: node}`
}

func (d *drawer) network() (network string, podSubnets bool) {
	base4 := "10.0"
	if d.provider == "metal" {
		base4 = d.pick("10.0", "10.0", "10.0", "45.60")
	}
	base6 := d.pick("2001:db8:1", "2001:db8:1", "fd00:1:1")
	var subnets, peers []string
	for i, name := range d.subnets {
		subnets = append(subnets, d.subnet(name, fmt.Sprintf("%s.%d.0/20", base4, 16*i), fmt.Sprintf("%s:%d::/64", base6, i+1)))
	}
	subnets = append(subnets, d.subnet("storage", base4+".64.0/24", base6+":64::/64"))
	if podSubnets = d.addresses == "aws-eni" && d.pick("own", "", "") != ""; podSubnets {
		subnets = append(subnets, d.subnet("pods", "100.64.0.0/18", base6+":99::/64"))
	}
	for i, name := range d.peerNames {
		peers = append(peers, mapping("name: "+name,
			"cidrs: "+ranges(strings.Fields(d.pick("ipv4", "ipv4 ipv6")), []string{"192.168.0.0/16", d.pick("52.10.0.0/16", "52.10.0.0/16", "192.168.128.0/17", "10.244.0.0/15")}[i], fmt.Sprintf("fd00:%d::/48", 70+i)),
			d.sometimes(4, "subnets", "[a]"),
			d.sometimes(1, "routesBack", "null", `[0.0.0.0/0, "::/0"]`, list(base4+".0.0/16", fmt.Sprintf("%q", base6+"::/48")),
				d.some(base4+".0.0/20", base4+".16.0/20", "10.240.0.0/13", "10.244.1.0/24", "100.64.0.0/10", `"fd00::/8"`, `"2001:db8::/32"`))))
	}
	endpoints := map[string]string{"aws": d.some("sts", "s3", "{name: dynamodb, subnets: [a]}"), "gcp": d.some("googleapis")}[d.provider]
	return mapping("provider: "+d.provider, "subnets: "+list(subnets...), "peers: "+list(peers...), d.sometimes(1, "endpoints", endpoints+" ", "[]"),
		d.sometimes(2, "cidrs", list(base4+".0.0/16", "100.64.0.0/16")),
		d.sometimes(2, "routesPods", "true", "true", "{ipv4: true}", "false"),
		d.sometimes(3, "controlPlane", mapping("cidrs: "+ranges(d.nodeFamilies, d.pick("172.16.0.0/28", base4+".8.0/28"), "fd00:c::/64")))), podSubnets
}

func (d *drawer) subnet(name, ipv4, ipv6 string) string {
	viaPeer := "none"
	if len(d.peerNames) > 0 {
		viaPeer = `"peer:office"`
	}
	return mapping("name: "+name, "cidrs: "+ranges(d.nodeFamilies, ipv4, ipv6),
		"egress: "+d.pick("nat-gateway", "nat-gateway", "nat-gateway", "internet-gateway", "internet-gateway", "internet-gateway", "none", viaPeer, "unknown"),
		"egress6: "+d.pick("internet-gateway", "internet-gateway", "egress-only", "egress-only", "none", viaPeer),
		d.sometimes(8, "dns64", "true", "true, nat64: true"), d.sometimes(8, "mtu", "1400"),
		d.sometimes(4, "natSources", ipv4, "0.0.0.0/0", list(ipv4, "10.244.0.0/24"), "10.0.0.0/21"))
}

func (d *drawer) pool(name string, podSubnets bool) string {
	fields := []string{
		"name: " + name, "subnets: " + d.pick(list(d.subnets...), "a", d.subnets[len(d.subnets)-1]),
		d.sometimes(2, "count", "1", "2", "3", "40"), d.sometimes(4, "publicIP", "true", "false"),
		d.sometimes(2, "sourceDestCheck", "false", "false", "true"), d.sometimes(5, "metadataHopLimit", "1"),
		d.sometimes(8, "localRanges", "192.168.5.0/24", "172.17.0.0/16"), d.sometimes(10, "clusterDNS", "10.96.0.10", "169.254.20.10", "172.20.0.10"),
		d.sometimes(3, "pods", mapping(d.sometimes(2, "hairpin", "true", "false"), d.sometimes(2, "masquerade", d.masquerade()), d.routing(3),
			d.sometimes(4, "dataplane", dataplanes[d.addresses]...), d.ownAddresses())),
		d.sometimes(5, "interfaces",
			"[{name: eth1, cidr: 172.30.0.0/24}]", "[{name: eth1, cidr: 172.30.0.0/24}], nodeIP: eth1",
			"[{name: eth1, cidr: 172.30.0.0/24, defaultRoute: true}], nodeIP: unpinned", "[{name: eth1, cidr: 172.30.0.0/24, defaultRoute: true}]",
			"[{name: eth1, subnet: storage}]", "[{name: eth1, subnet: storage}], nodeIP: eth1", "[{name: eth1, subnet: storage, defaultRoute: true}]"),
	}
	if d.addresses == "aws-eni" {
		fields = append(fields, d.sometimes(2, "instanceType", "m5.large", "t3.medium"), d.sometimes(3, "prefixDelegation", "true"))
	}
	if podSubnets {
		fields = append(fields, "podSubnets: [pods]")
	}
	return mapping(fields...)
}

// ownAddresses sometimes gives a pool other addresses than the cluster's, as during a migration.
func (d *drawer) ownAddresses() string {
	return d.sometimes(4, "addresses", "node-blocks, cidrs: "+ranges(d.podFamilies, "10.245.0.0/16", "fd00:245::/56"),
		"node-local, cidrs: "+ranges(d.podFamilies, "172.26.64.0/20", "fd00:26::/64"))
}

func (d *drawer) routing(n int) string {
	if d.addresses != "node-blocks" {
		return ""
	}
	return d.sometimes(n, "routing", "tunnel", "direct", "cross-subnet", "{ipv4: tunnel, ipv6: direct}")
}

func (d *drawer) masquerade() string {
	lists := []string{"192.168.0.0/16", "192.168.128.0/17", "10.0.0.0/8", "52.0.0.0/8", "10.244.1.0/24", `"fd00::/8"`, `"2a00::/12"`}
	return d.pick("true", "false", "false", mapping(d.sometimes(3, "ipv4", "false"), d.sometimes(2, "ipv6", "true", "false"),
		d.sometimes(2, "except", d.some(lists...)), d.sometimes(3, "always", d.some(lists...)), d.sometimes(4, "linkLocal", "false", "true")),
		mapping("ipv4: false", "always: "+d.some(lists...)), mapping("except: "+d.some(lists...)))
}

var dataplanes = map[string][]string{
	"node-blocks": {"plumbline", "plumbline", "cilium", "cilium", "calico", "flannel", "kubenet", "other"}, "node-local": {"plumbline", "nomad-bridge"},
	"aws-eni": {"plumbline", "cilium", "amazon-vpc"}, "gcp-alias": {"plumbline", "gke", "cilium"},
}

func (d *drawer) pods() string {
	fields := []string{
		"dataplane: " + d.pick(dataplanes[d.addresses]...), "addresses: " + d.addresses, "families: " + list(d.podFamilies...),
		d.routing(1), d.sometimes(3, "hairpin", "true", "false"), "masquerade: " + d.masquerade(), d.sometimes(2, "ipv4Egress", "true"),
	}
	if d.addresses != "aws-eni" {
		fields = append(fields, d.sometimes(2, "link", "routed", "bridge"),
			d.sometimes(5, "blockSize", "{ipv4: 28, ipv6: 122}", "{ipv4: 22}", "{ipv4: 30}"), d.sometimes(5, "tunnel", "geneve", "ipip", "wireguard"),
			"cidrs: "+ranges(d.podFamilies, d.pick("10.244.0.0/16", "10.244.0.0/16", "10.244.0.0/16", "45.61.0.0/16", "45.61.0.0/16", "10.0.128.0/17"), d.pick("fd00:244::/56", "2001:db8:244::/56")))
	}
	return mapping(fields...)
}
