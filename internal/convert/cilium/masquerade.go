package cilium

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// uplinks matches a node's own interfaces, whether they are called eth0, ens5 or enp39s0.
const uplinks = "eth+ en+"

// masquerade picks the least that spares the right ranges: nothing, a native-routing CIDR, or the ip-masq-agent.
func (w *configurer) masquerade() {
	e, problems := convert.Exempt(w.Target, w.cluster, w.pool)
	w.Problems = append(w.Problems, problems...)
	m := &w.pods.Masquerade
	at := m.Pos.Or(w.pods.Pos)
	needsAgent, native := false, convert.Settings{}
	for _, f := range cluster.Families() {
		w.Keys.Switch(masqueradeKey(f), e.On[f], m.Of(f).Pos)
		if !e.On[f] || w.pods.Addresses.Unknown {
			continue
		}
		w.Refuse(w.options.Get(masqueradeKey(f)) == "false", m.Always.Pos, "use pods.masquerade in place of the option", "masquerade.always while %s is false", masqueradeKey(f))
		spared, stated := f.Ranges(e.Ranges), w.options.Get(nativeKey(f)) != ""
		switch {
		case !e.LinkLocal:
			needsAgent = true
		case len(prefixes.Subtract(spared, w.sparedUnasked(f))) == 0:
		case len(spared) == 1 && !stated:
			native.Add(nativeKey(f), spared[0].String(), at)
		default:
			needsAgent = true
		}
	}
	agent := needsAgent || w.options.Get(agentKey) == "true"
	for _, key := range []string{agentKey, bpfKey} {
		w.Refuse(needsAgent && w.options.Get(key) == "false", w.pods.Options[key].Pos, "remove the option, or spare one range that holds the pods' own",
			"these exceptions to masquerade while %s is false: they need Cilium's ip-masq-agent", key)
	}
	if agent {
		ranges := append([]netip.Prefix{}, e.Ranges...)
		w.MasqAgent = &ipmasq.File{NonMasqueradeCIDRs: ranges, MasqLinkLocal: e.LinkLocal, MasqLinkLocalIPv6: e.LinkLocal}
		if w.pods.Addresses.V == cluster.AWSENI && len(ranges) > 0 {
			// Cilium finds the VPC's range itself, so a stand-in for it need not be written.
			var standIns []netip.Prefix
			for _, r := range w.cluster.StandIns() {
				standIns = append(standIns, r.V)
			}
			w.MasqAgent.NonMasqueradeCIDRs = slices.DeleteFunc(ranges, func(r netip.Prefix) bool { return slices.Contains(standIns, r) })
		}
	} else {
		w.Keys = append(w.Keys, native...)
	}
	bpf := agent || w.options.Get(bpfKey) == "true"
	w.Keys.Switch(bpfKey, bpf, at)
	w.Keys.Switch(agentKey, agent, at)
	switch {
	case bpf && w.options.Get("kube-proxy-replacement") != "true":
		w.Keys.Switch(nodePortKey, true, at) // needed up to 1.18
	case !bpf && e.On[cluster.IPv4] && w.pods.Addresses.V == cluster.AWSENI:
		w.Keys.Add(interfacesKey, uplinks, at)
	}
}

// sparedUnasked is what Cilium spares with no key of ours. Native routing has to be told even the pods' own range.
func (w *configurer) sparedUnasked(f cluster.Family) []netip.Prefix {
	p := w.pods
	if p.Addresses.V == cluster.AWSENI {
		return p.Masquerade.Spared.Values()
	}
	var ranges []netip.Prefix
	for _, r := range p.Masquerade.Spared.Items {
		if option := p.Options[nativeKey(f)]; option.IsSet() && r.Source == option.Source {
			ranges = append(ranges, r.V)
		}
	}
	// Where nothing gives the pods' range, the operator's native range is taken to hold it.
	if p.Tunnels() || len(ranges) > 0 && p.CIDRs.Origin == cluster.Assumed {
		ranges = append(ranges, p.CIDRs.Values()...)
	}
	return ranges
}
