package fix

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// The keys of cilium-config that must agree for its agent to start.
const (
	bpfMasquerade  = "enable-bpf-masquerade"
	masqAgent      = "enable-ip-masq-agent"
	masqInterfaces = "egress-masquerade-interfaces"
	toRouteSource  = "enable-masquerade-to-route-source"
	nodePort       = "enable-node-port"
	nativeRange    = "ipv4-native-routing-cidr"
)

// ec2Interfaces matches an ENI under each of the names that Linux gives it.
const ec2Interfaces = "eth+ ens+ enp+"

func isOn(pool *cluster.Pool, key string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(strings.TrimSpace(pool.Pods.Options[key].V)))
}

// refusing returns the pools whose agent the findings are about.
func (s *scope) refusing() []*cluster.Pool {
	return where(s.Nodes, func(pool *cluster.Pool) bool {
		return slices.ContainsFunc(s.Refusals(pool), func(r cluster.Refusal) bool {
			return check.ID(r.Kind) == s.findings[0].ID && s.places[r.Pos]
		})
	})
}

// option sets one of the dataplane's keys in the pools, if there are any.
func (p *proposal) option(pools []*cluster.Pool, key string, value any, words string) {
	if len(pools) == 0 {
		return
	}
	p.editPools(pools, func(_ *cluster.Pool, settings *mapping) { setOption(settings, key, value) })
	p.say("%s%s", words, p.inPools(pools))
	p.kopsOption(key, value)
}

func having(pools []*cluster.Pool, key string, on bool) []*cluster.Pool {
	return only(pools, func(pool *cluster.Pool) bool { return isOn(pool, key) == on })
}

// equip adds what Cilium needs in order to masquerade, with BPF or without.
func (p *proposal) equip(pools []*cluster.Pool, bpf bool) {
	if bpf {
		p.option(having(having(pools, nodePort, false), "kube-proxy-replacement", false), nodePort, true, "turn BPF NodePort on")
		return
	}
	unnamed := only(pools, func(pool *cluster.Pool) bool {
		return pool.Pods.Addresses.V == cluster.AWSENI && pool.Pods.Options[masqInterfaces].V == ""
	})
	p.option(unnamed, masqInterfaces, ec2Interfaces, "name the interfaces to masquerade on")
}

// withAgentEquipped adds a variant for when Cilium would not start with masquerade turned on and nothing else.
func (s *scope) withAgentEquipped(p *proposal) []*proposal {
	stated := only(s.pools, func(pool *cluster.Pool) bool { return pool.Pods.Options[bpfMasquerade].IsSet() })
	equipped := p.fork()
	equipped.equip(having(stated, bpfMasquerade, true), true)
	equipped.equip(having(stated, bpfMasquerade, false), false)
	if len(p.alone()) == 0 || len(equipped.steps) == len(p.steps) {
		return p.alone()
	}
	return []*proposal{p, equipped}
}

func bpfOff(s *scope) []*proposal {
	p, pools := s.propose(), s.refusing()
	p.option(pools, bpfMasquerade, false, "turn BPF masquerade off")
	p.option(having(pools, masqAgent, true), masqAgent, false, "turn ip-masq-agent off")
	p.equip(only(pools, func(pool *cluster.Pool) bool { return pool.Pods.Masquerade.IPv4.V }), false)
	if s.findings[0].ID == check.ID(cluster.BPFMasqueradeIdle) {
		p.inKops("%s", kopsENIVersion)
	}
	return p.alone()
}

func bpfOn(s *scope) []*proposal {
	p, pools := s.propose(), s.refusing()
	p.option(having(pools, bpfMasquerade, false), bpfMasquerade, true, "turn BPF masquerade on")
	p.equip(pools, true)
	return p.alone()
}

func nameInterfaces(s *scope) []*proposal {
	p := s.propose()
	p.equip(s.refusing(), false)
	return p.alone()
}

func masqAgentOff(s *scope) []*proposal {
	p := s.propose()
	p.option(s.refusing(), masqAgent, false, "turn ip-masq-agent off")
	return p.alone()
}

func dropIptablesKeys(s *scope) []*proposal {
	p, pools := s.propose(), s.refusing()
	named := only(pools, func(pool *cluster.Pool) bool { return pool.Pods.Options[masqInterfaces].V != "" })
	p.option(named, masqInterfaces, "", "empty "+masqInterfaces)
	p.option(having(pools, toRouteSource, true), toRouteSource, false, "turn "+toRouteSource+" off")
	return p.alone()
}

func nameNativeRange(s *scope) []*proposal {
	p, pools := s.propose(), s.refusing()
	if len(pools) == 0 {
		return nil
	}
	// With ENIs pods have no range of their own, and the network's is next.
	native := cluster.IPv4.Range(append(pools[0].Pods.CIDRs.Values(), s.Network.CIDRs.Values()...))
	p.option(pools, nativeRange, native, "set the native-routing range to "+native.String())
	return p.alone()
}

func shareNode(s *scope) []*proposal {
	p := s.propose()
	pools := only(s.conflicting(), func(pool *cluster.Pool) bool { return pool.Pods.Sharing().Exclusive.V })
	p.option(pools, "cni-exclusive", false, "have the dataplane leave other CNIs' files alone")
	return p.alone()
}

func (s *scope) conflicting() []*cluster.Pool {
	return where(s.Nodes, func(pool *cluster.Pool) bool {
		return s.places[pool.Pods.Sharing().Exclusive.Pos] || anyAt(s, pool.Pods.Alongside)
	})
}

func removeCompanion(s *scope) []*proposal {
	p, pools := s.propose(), s.conflicting()
	var removed []cluster.Companion
	p.editPools(pools, func(pool *cluster.Pool, settings *mapping) {
		kept := []string{}
		for _, other := range pool.Pods.Alongside.Items {
			if !s.places[other.Pos] && (other.V != cluster.Multus || !s.places[pool.Pods.Sharing().Exclusive.Pos]) {
				kept = append(kept, string(other.V))
			} else if !slices.Contains(removed, other.V) {
				removed = append(removed, other.V)
			}
		}
		settings.at("pods").set("alongside", kept)
	})
	p.say("take %s off the nodes%s", abridge(removed), s.inPools(pools))
	p.inKops("keep one provider under spec.networking")
	return p.alone()
}
