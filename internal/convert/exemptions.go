package convert

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Exemptions are a pool's masquerade in the only terms that most tools have: a switch, and a list of what to spare.
type Exemptions struct {
	// On is set for a family in which anything is masqueraded.
	On map[cluster.Family]bool
	// Ranges keep the pod's address. They hold the dataplane's own, and are for the families that are on.
	Ranges []netip.Prefix
	// LinkLocal is set if link-local destinations are masqueraded unless Ranges has them.
	LinkLocal bool
}

// LinkLocalRanges are what masquerade.linkLocal is about.
func LinkLocalRanges() []netip.Prefix { return prefixes.Must("169.254.0.0/16", "fe80::/10") }

// Exempt turns masquerade.always into the complement list. A list cannot take back what the dataplane itself spares.
func Exempt(target string, c *cluster.Cluster, pool *cluster.Pool) (Exemptions, cluster.Problems) {
	pods, m := &pool.Pods, &pool.Pods.Masquerade
	e := Exemptions{On: map[cluster.Family]bool{}, LinkLocal: m.LinkLocal.V}
	var problems cluster.Problems
	var always []netip.Prefix
	for _, r := range m.Always.Items {
		if !pods.Has(cluster.FamilyOf(r.V.Addr())) {
			continue
		}
		always = append(always, r.V)
		if fixed := neverMasqueraded(c, pool); prefixes.Overlap(fixed, r.V) {
			problems.Addf(r.Pos, "narrow it to leave that range out", "%s cannot express masquerade.always for %s: %s spares %s, whatever its list says",
				target, r.V, pods.Dataplane.V, fixed[slices.IndexFunc(fixed, r.V.Overlaps)])
		}
		e.LinkLocal = e.LinkLocal || prefixes.Overlap(LinkLocalRanges(), r.V)
	}
	var spared []netip.Prefix
	for _, f := range pods.Families.Values() {
		switch on := m.Of(f); {
		case on.Unknown:
			problems.Addf(on.Pos, "set pods.masquerade", "%s always writes masquerade out, and nothing says whether %s is masqueraded", target, f.Title())
		case on.V:
			e.On[f] = true
			spared = slices.Concat(spared, f.Ranges(m.Spared.Values()), f.Ranges(m.Except.Values()))
			if e.LinkLocal && !m.LinkLocal.V {
				spared = append(spared, f.Range(LinkLocalRanges()))
			}
		case f.Range(always).IsValid():
			e.On[f] = true
			spared = append(spared, f.Everything())
		}
	}
	e.Ranges = prefixes.Subtract(spared, always)
	return e, problems
}

func neverMasqueraded(c *cluster.Cluster, pool *cluster.Pool) []netip.Prefix {
	fixed := pool.Pods.Masquerade.Spared.Values()
	if pool.Pods.Dataplane.V.Profile().SparesNodes {
		for i := range c.Nodes {
			for _, name := range c.Nodes[i].Subnets.Values() {
				fixed = append(fixed, c.Subnet(name).CIDRs.Values()...)
			}
			for _, nic := range c.Nodes[i].Interfaces {
				if nic.CIDR.IsSet() {
					fixed = append(fixed, nic.CIDR.V)
				} else {
					fixed = append(fixed, c.Subnet(nic.Subnet.V).CIDRs.Values()...)
				}
			}
		}
	}
	return fixed
}
