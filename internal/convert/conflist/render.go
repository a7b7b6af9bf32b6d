package conflist

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

type list struct {
	CNIVersion string                          `json:"cniVersion"`
	Name       string                          `json:"name"`
	Args       map[string]cluster.Orchestrator `json:"args,omitempty"`
	Plugins    []any                           `json:"plugins"`
}

type ourEntry struct {
	Type       string         `json:"type"`
	CIDRs      []netip.Prefix `json:"cidrs"`
	Link       cluster.Link   `json:"link"`
	MTU        int            `json:"mtu,omitempty"`
	Hairpin    bool           `json:"hairpin"`
	Masquerade struct {
		IPv4      *bool          `json:"ipv4,omitempty"`
		IPv6      *bool          `json:"ipv6,omitempty"`
		Except    []netip.Prefix `json:"except,omitempty"`
		Always    []netip.Prefix `json:"always,omitempty"`
		LinkLocal bool           `json:"linkLocal"`
	} `json:"masquerade"`
	IPv4Egress   bool            `json:"ipv4Egress,omitempty"`
	JobHairpin   bool            `json:"jobHairpin,omitempty"`
	OpenFirewall bool            `json:"openFirewall"`
	Capabilities map[string]bool `json:"capabilities"`
}

// A referenceEntry configures any of the reference plugins.
type referenceEntry struct {
	Type         string          `json:"type"`
	Bridge       string          `json:"bridge,omitempty"`
	IsGateway    bool            `json:"isGateway,omitempty"`
	IPMasq       *bool           `json:"ipMasq,omitempty"`
	HairpinMode  *bool           `json:"hairpinMode,omitempty"`
	MTU          int             `json:"mtu,omitempty"`
	IPAM         *hostLocal      `json:"ipam,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

type hostLocal struct {
	Type    string                      `json:"type"`
	Ranges  [][]map[string]netip.Prefix `json:"ranges"`
	Routes  []map[string]netip.Prefix   `json:"routes"`
	DataDir string                      `json:"dataDir"`
}

func render(c *cluster.Cluster, pool *cluster.Pool) ([]byte, error) {
	const nodeUp = "run plumbline node up, which writes the node's CNI file"
	p, l := &pool.Pods, convert.Limits{Target: target}
	l.Refuse(p.Dataplane.V != cluster.Plumbline && p.Dataplane.V != cluster.NomadBridge, p.Dataplane.Pos, "use plumbline or nomad-bridge",
		"dataplane %s, which writes its own CNI file", p.Dataplane.V)
	l.Refuse(p.Addresses.V != cluster.NodeLocal, p.Addresses.Pos, "use addresses: node-local, or "+nodeUp,
		"addresses: %s, which differ from node to node", convert.Shown(p.Addresses))
	l.Refuse(p.Template.IsSet(), p.Template.Pos, nodeUp, "a template, which is filled with a node's values")
	l.Refuse(p.NetworkPolicy.V, p.NetworkPolicy.Pos, "turn it off", "networkPolicy, which needs an agent")
	l.Refuse(p.Hairpin.Unknown, p.Hairpin.Pos, "set it", "hairpin: unknown")
	for _, f := range p.Families.Values() {
		l.Refuse(p.Masquerade.Of(f).Unknown, p.Masquerade.Of(f).Pos, "set it", "masquerade.%s: unknown", f)
	}
	if err := l.Problems.Err(); err != nil {
		return nil, err
	}
	out := list{CNIVersion: "1.0.0", Name: plan.NetworkName}
	if c.Orchestrator.V == cluster.Kubernetes {
		out.Args = map[string]cluster.Orchestrator{orchestratorArg: cluster.Kubernetes}
	}
	if p.Dataplane.V.Profile().Ours {
		out.Plugins = []any{ours(p)}
	} else {
		out.Plugins = reference(&l, p)
	}
	// The chain is checked as node up checks it.
	if _, err := netconf.For(p, &plan.Network{}, "/"); err != nil {
		return nil, err
	}
	for _, plugin := range p.Chain.Values() {
		out.Plugins = append(out.Plugins, json.RawMessage(plugin))
	}
	if err := l.Problems.Err(); err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(out, "", "  ")
	return append(text, '\n'), err
}

// ranges lists those of the pods' families, the primary first, as the plugins tell families by them.
func ranges(p *cluster.Pods) []netip.Prefix {
	var all []netip.Prefix
	for _, f := range p.Families.Values() {
		all = append(all, f.Ranges(p.CIDRs.Values())...)
	}
	return all
}

func ours(p *cluster.Pods) ourEntry {
	e := ourEntry{
		Type: netconf.PluginName, CIDRs: ranges(p), Link: p.Link.V, MTU: p.MTU.V, Hairpin: p.Hairpin.V, IPv4Egress: p.HasIPv4Egress(),
		JobHairpin: p.JobHairpin.V, OpenFirewall: p.OpenFirewall.V, Capabilities: map[string]bool{"portMappings": true, "ips": true, "mac": true},
	}
	m := &p.Masquerade
	e.Masquerade.Except, e.Masquerade.Always, e.Masquerade.LinkLocal = m.Except.Values(), m.Always.Values(), m.LinkLocal.V
	for _, f := range p.Families.Values() {
		*cluster.Pick(f, &e.Masquerade.IPv4, &e.Masquerade.IPv6) = new(m.Of(f).V)
	}
	return e
}

// BridgeLimits records what the reference plugins cannot express: ipMasq is one switch, with no list.
func BridgeLimits(l *convert.Limits, p *cluster.Pods, remedy string) {
	m := &p.Masquerade
	for _, f := range p.Families.Values() {
		on, own := m.Of(f).V, p.CIDRs.Values()
		l.Refuse(on && len(prefixes.Subtract(f.Ranges(m.Except.Values()), slices.Concat(own, m.Always.Values()))) > 0, m.Except.Pos, remedy, "masquerade.except")
		l.Refuse(on && !m.LinkLocal.V, m.LinkLocal.Pos, remedy, "masquerade.linkLocal: false")
		l.Refuse(!on && len(prefixes.Subtract(f.Ranges(m.Always.Values()), own)) > 0, m.Always.Pos, remedy, "masquerade.always")
	}
	l.Refuse(p.Hairpin.Unknown, p.Hairpin.Pos, "set it", "hairpin: unknown")
	l.Refuse(p.HasIPv4Egress(), p.IPv4Egress.Pos, remedy, "ipv4Egress")
	l.Refuse(p.JobHairpin.V, p.JobHairpin.Pos, remedy, "jobHairpin")
}

func reference(l *convert.Limits, p *cluster.Pods) []any {
	const remedy = "use dataplane plumbline"
	BridgeLimits(l, p, remedy)
	// Leases on tmpfs do not outlive the namespaces that they are for.
	ipam := &hostLocal{Type: "host-local", DataDir: "/var/run/cni"}
	on := p.Masquerade.Of(p.Families.Items[0].V).V
	for _, f := range p.Families.Values() {
		l.Refuse(p.Masquerade.Of(f).V != on, p.Masquerade.Of(f).Pos, remedy, "masquerade in one family alone")
		var set []map[string]netip.Prefix
		for _, r := range f.Ranges(p.CIDRs.Values()) {
			set = append(set, map[string]netip.Prefix{"subnet": r})
		}
		ipam.Ranges, ipam.Routes = append(ipam.Ranges, set), append(ipam.Routes, map[string]netip.Prefix{"dst": f.Everything()})
	}
	main := referenceEntry{Type: "ptp", IPMasq: &on, MTU: p.MTU.V, IPAM: ipam}
	if p.Link.V == cluster.Bridge {
		main.Type, main.Bridge, main.IsGateway, main.HairpinMode = "bridge", "cni0", true, new(p.Hairpin.V)
	}
	l.Refuse(p.Link.V != cluster.Bridge && !p.Hairpin.V, p.Hairpin.Pos, "set hairpin to true, or "+remedy, "routed pods without hairpin")
	return []any{
		referenceEntry{Type: "loopback"}, main, referenceEntry{Type: "firewall"},
		referenceEntry{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}
}
