package fix

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// The dataplanes' own keys that bear on masquerade.
const (
	externalSNAT = "AWS_VPC_K8S_CNI_EXTERNALSNAT"
	excludeSNAT  = "AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS"
)

func masqueradeKey(f cluster.Family) string { return "enable-" + string(f) + "-masquerade" }

// seenAsPod reports whether any connection arrives with its pod's address, and
// masqueraded whether any arrives with another. One that is lost counts for both.
func (s *scope) seenAsPod() bool {
	return slices.ContainsFunc(s.trips, func(t *reach.Trip) bool { return t.SeenAs == "" || t.SeenAs == cluster.AsPod })
}

func (s *scope) masqueraded() bool {
	return slices.ContainsFunc(s.trips, func(t *reach.Trip) bool { return t.SeenAs != cluster.AsPod })
}

func masqueradeOn(s *scope) []*proposal {
	if !s.seenAsPod() {
		return nil
	}
	p := s.propose()
	s.switchMasquerade(p, true)
	return s.withAgentEquipped(p)
}

func masqueradeOff(s *scope) []*proposal {
	if !s.masqueraded() {
		return nil
	}
	p := s.propose()
	s.switchMasquerade(p, false)
	return p.alone()
}

// switchMasquerade sets the switch of the scope's families, in the pools that have it the other way.
func (s *scope) switchMasquerade(p *proposal, on bool) {
	pools := only(s.pools, func(pool *cluster.Pool) bool {
		return slices.ContainsFunc(s.families, func(f cluster.Family) bool { return pool.Pods.Masquerade.Of(f).V != on })
	})
	if len(pools) == 0 {
		return
	}
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		for _, f := range s.families {
			settings.at("pods").at("masquerade").set(string(f), on)
			overrule(pool, settings, masqueradeKey(f), on)
			if f == cluster.IPv4 {
				overrule(pool, settings, externalSNAT, !on)
			}
		}
		// Cilium's agent does not start with these on and nothing to masquerade.
		if !on && (slices.Contains(s.families, cluster.IPv4) || !pool.Pods.Masquerade.IPv4.V) {
			overrule(pool, settings, bpfMasquerade, false)
			overrule(pool, settings, masqAgent, false)
		}
	})
	which := ""
	if len(s.families) == 1 && (s.families[0] == cluster.IPv6 || len(s.PodFamilies()) > 1) {
		which = s.families[0].Title() + " "
	}
	p.say("turn %smasquerade %s%s", which, map[bool]string{true: "on", false: "off"}[on], s.inPools(pools))
	for _, f := range s.families {
		p.kopsMasquerade(&pools[0].Pods, f, on)
	}
}

// farRanges returns the ranges of the peers and single addresses at the far ends, and words for them.
func (s *scope) farRanges() ([]netip.Prefix, string) {
	var ranges []netip.Prefix
	var words []string
	for _, peer := range s.peers {
		ranges = append(ranges, peer.CIDRs.Values()...)
	}
	if len(s.peers) > 0 {
		words = append(words, peerNames(s.peers))
	}
	for _, flow := range s.flows {
		if flow.To.Kind == cluster.AddressParty {
			ranges, words = append(ranges, prefixes.Single(flow.To.Addr)), append(words, flow.To.String())
		}
	}
	return s.inFamilies(ranges), abridge(words)
}

func masqueradeTowards(s *scope) []*proposal {
	ranges, words := s.farRanges()
	if len(ranges) == 0 || !s.seenAsPod() {
		return nil
	}
	p := s.propose()
	p.always(s.pools, ranges)
	p.say("masquerade towards %s alone%s", words, s.inPools(s.pools))
	return p.alone()
}

func (p *proposal) always(pools []*cluster.Pool, ranges []netip.Prefix) {
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		settings.at("pods").at("masquerade").set("always", extend(pool.Pods.Masquerade.Always.Values(), ranges))
	})
	p.kopsLacks("masquerade towards one range")
}

func spareTowards(s *scope) []*proposal {
	ranges, words := s.farRanges()
	if len(ranges) == 0 || len(s.pools) == 0 || !s.masqueraded() {
		return nil
	}
	p := s.propose()
	p.editPools(s.pools, func(pool *cluster.Pool, settings *mapping) {
		m, written := &pool.Pods.Masquerade, settings.at("pods").at("masquerade")
		if always := m.Always.Values(); len(prefixes.Intersect(always, ranges)) > 0 {
			written.set("always", prefixes.Subtract(always, ranges))
		}
		// A given list replaces the default one, so that is written out too.
		except := extend(m.Except.Values(), ranges)
		written.set("except", except)
		overrule(pool, settings, excludeSNAT, commaList(except))
	})
	p.say("keep pods' addresses towards %s alone%s", words, s.inPools(s.pools))
	p.kopsExcept(&s.pools[0].Pods, ranges)
	return p.alone()
}

func commaList(ranges []netip.Prefix) string {
	return strings.ReplaceAll(prefixes.Join(ranges), " ", "")
}

// openMetadata lifts whichever closes the metadata service: the hop limit, a source that the cloud doesn't know, or both.
func openMetadata(s *scope) []*proposal {
	var proposals []*proposal
	low := only(s.pools, func(pool *cluster.Pool) bool { return pool.MetadataHopLimit.V == 1 })
	for _, masquerade := range []bool{false, true} {
		p := s.propose()
		if len(low) > 0 {
			p.editPools(low, func(_ *cluster.Pool, settings *mapping) { settings.set("metadataHopLimit", 2) })
			p.say("raise the metadata hop limit to 2%s", s.inPools(low))
			p.inKops("set spec.instanceMetadata.httpPutResponseHopLimit: 2 in the InstanceGroup")
		}
		if masquerade {
			var service []netip.Prefix
			for _, f := range s.families {
				service = append(service, prefixes.Single(fleet.MetadataAddr(s.Network.Provider.V, f)))
			}
			p.always(s.pools, service)
			p.say("masquerade towards the metadata service%s", s.inPools(s.pools))
		}
		proposals = append(proposals, p.alone()...)
	}
	return proposals
}

// masquerades reports whether the pods take their node's address towards a destination outside the cluster.
func masquerades(pods *cluster.Pods, to netip.Addr) bool {
	m := &pods.Masquerade
	spared := prefixes.Contain(m.Spared.Values(), to) || prefixes.Contain(m.Except.Values(), to)
	return prefixes.Contain(m.Always.Values(), to) || m.Of(cluster.FamilyOf(to)).V && !spared
}
