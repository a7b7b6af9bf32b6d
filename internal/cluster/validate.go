package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// validate refuses only what cannot be modelled. What can be modelled and
// doesn't work is for the checker, which can show the consequence.
func (r *resolver) validate() {
	r.validateNetwork()
	for i := range r.Nodes {
		r.validatePool(&r.Nodes[i])
		r.validatePods(&r.Nodes[i])
	}
	for _, e := range r.Expect {
		r.validateExpectation(e)
	}
	for _, ig := range r.Ignore {
		if ig.ID.V == "" {
			r.problems.Addf(ig.Pos, "write {id: FINDING, reason: WHY}", "an entry of ignore has no id")
		}
	}
}

func (r *resolver) within(v Value[int], what string, least, most int) {
	if v.Known() && v.Origin != Default && (v.V < least || v.V > most) {
		r.problems.Addf(v.Pos, fmt.Sprintf("use a number from %d to %d", least, most), "%s cannot be %d", what, v.V)
	}
}

func (r *resolver) named(name Value[string], pos Pos, what string) {
	if name.V == "" {
		r.problems.Addf(pos, "give it one with name:", "%s has no name", what)
	}
}

func (r *resolver) knownSubnets(refs ...Value[string]) {
	for _, ref := range refs {
		if r.Subnet(ref.V) == nil {
			r.problems.Addf(ref.Pos, spelling.Hint(ref.V, r.subnetNames()), "there is no subnet %q", ref.V)
		}
	}
}

func (r *resolver) roomForNodes(p Value[netip.Prefix]) {
	if most := Pick(FamilyOf(p.V.Addr()), 29, 124); p.V.Bits() > most {
		r.problems.Addf(p.Pos, fmt.Sprintf("use a /%d or wider", most), "%s is too small for a router and nodes", p.V)
	}
}

func (r *resolver) validateNetwork() {
	n := &r.Network
	r.within(n.MTU, "the MTU", 576, 65535)
	var earlier prefixes.Taken
	for i := range n.Subnets {
		s := &n.Subnets[i]
		r.named(s.Name, s.Pos, "a subnet")
		r.within(s.MTU, "the MTU", 576, 65535)
		for j, p := range s.CIDRs.Items {
			r.roomForNodes(p)
			if f := FamilyOf(p.V.Addr()); f.Range(s.CIDRs.Values()[:j]).IsValid() {
				r.problems.Addf(p.Pos, "make the second a subnet of its own", "subnet %q has two %s ranges", s.Name.V, f.Title())
			} else if other, overlaps := earlier.Overlapping(p.V); overlaps {
				r.problems.Addf(p.Pos, "give each subnet a range of its own", "%s of subnet %q overlaps another subnet's %s", p.V, s.Name.V, other)
			}
			earlier.Add(p.V)
		}
		r.validateEgress(s.Egress, "egress", EgressOnly, NATGateway)
		r.validateEgress(s.Egress6, "egress6", NATGateway, EgressOnly)
	}
	for _, p := range n.Peers {
		r.named(p.Name, p.Pos, "a peer")
		r.knownSubnets(p.Subnets.Items...)
		if len(p.CIDRs.Items) == 0 {
			r.problems.Addf(p.Pos, "give its ranges with cidrs:", "peer %q has no ranges", p.Name.V)
		}
	}
	for _, e := range n.Endpoints {
		r.named(e.Name, e.Pos, "an endpoint")
		r.knownSubnets(e.Subnets.Items...)
	}
}

func (r *resolver) validateEgress(e Value[Egress], key string, wrong, right EgressKind) {
	if e.V.Kind == wrong {
		r.problems.Addf(e.Pos, fmt.Sprintf("for a way out only, use %s", right), "%s cannot be %s, which serves the other family", key, wrong)
	}
	if e.V.Kind == ViaPeer && r.Peer(e.V.Peer) == nil {
		r.problems.Addf(e.Pos, spelling.Hint(e.V.Peer, r.peerNames()), "there is no peer %q", e.V.Peer)
	}
}

func (r *resolver) validatePool(p *Pool) {
	r.named(p.Name, p.Pos, "a pool")
	r.knownSubnets(slices.Concat(p.Subnets.Items, p.PodSubnets.Items)...)
	if len(p.Subnets.Items) == 0 {
		r.problems.Addf(p.Subnets.Pos, "list the subnets of its nodes with subnets:", "pool %q has no subnet", p.Name.V)
	}
	r.within(p.Count, "count", 0, 1_000_000)
	r.within(p.MetadataHopLimit, "metadataHopLimit", 1, 64)
	r.within(p.MaxPods, "maxPods", 1, 1_000_000)
	r.within(p.ENIs.Count, "the number of ENIs", 1, 100)
	r.within(p.ENIs.Addresses, "the addresses per ENI", 1, 1000)
	r.validateAllocation(&p.Allocation)

	known, defaults := []string{"primary", "unpinned", PrimaryInterface}, 0
	for _, nic := range p.Interfaces {
		r.validateInterface(nic)
		known = append(known, nic.Name.V)
		if nic.DefaultRoute.V {
			if defaults++; defaults > 1 {
				r.problems.Addf(nic.DefaultRoute.Pos, "keep it on one", "two interfaces of pool %q hold the default route", p.Name.V)
			}
		}
	}
	// A pool that lists no interfaces may still name the one that its nodes really have.
	if name := p.NodeIP.V.Interface; name != "" && len(p.Interfaces) > 0 && !slices.Contains(known, name) {
		r.problems.Addf(p.NodeIP.Pos, spelling.Hint(name, known), "pool %q has no interface %q", p.Name.V, name)
	}
}

// PrimaryInterface is what the model calls the interface in the pool's subnet.
const PrimaryInterface = "eth0"

func (r *resolver) validateInterface(nic Interface) {
	r.named(nic.Name, nic.Pos, "an interface")
	name := nic.Name.V
	if len(name) > 15 || name == "." || name == ".." || strings.ContainsAny(name, "/:% \t") {
		r.problems.Addf(nic.Name.Pos, "use at most 15 characters, and no space, slash, colon or percent sign", "%q cannot name an interface", name)
	}
	if name == PrimaryInterface || name == "lo" {
		r.problems.Addf(nic.Name.Pos, "list only the further interfaces", "every node has %s already", name)
	}
	switch {
	case nic.Subnet.IsSet() == nic.CIDR.IsSet():
		r.problems.Addf(nic.Pos, "give it one of the two", "interface %q needs either a subnet or a cidr", name)
	case nic.Subnet.IsSet():
		r.knownSubnets(nic.Subnet)
	default:
		r.roomForNodes(nic.CIDR)
	}
}

func (r *resolver) validatePods(pool *Pool) {
	p := &pool.Pods
	least := 68
	if p.Has(IPv6) {
		least = 1280
	}
	r.within(p.MTU, "the pods' MTU", least, 65535)
	r.within(p.BlockSize.IPv4, "an IPv4 block's prefix length", 8, 30)
	r.within(p.BlockSize.IPv6, "an IPv6 block's prefix length", 16, 126)
	if families := p.Families.Values(); len(families) > 1 && (len(families) > 2 || families[0] == families[1]) || len(families) == 0 && p.Families.Origin == Written {
		r.problems.Addf(p.Families.Pos, "list ipv4, ipv6 or both, once each", "families cannot be %v", families)
	}
	if cloud := p.Addresses.V.Cloud(); cloud != "" && cloud != r.Network.Provider.V {
		r.problems.Addf(p.Addresses.Pos, fmt.Sprintf("set network.provider to %s, or use other addresses", cloud),
			"%s addresses exist only on %s", p.Addresses.V, cloud)
	}
	switch {
	case !p.Addresses.Known():
	case p.Addresses.V == AWSENI:
		r.validateENIPods(pool)
	case len(p.CIDRs.Items) == 0:
		r.problems.Addf(p.CIDRs.Pos.Or(p.Pos), "set pods.cidrs, for example to [10.244.0.0/16]", "pods have no addresses: %s needs a range", p.Addresses.V)
	default:
		r.validatePodRanges(p)
	}
}

func (r *resolver) validatePodRanges(p *Pods) {
	for _, f := range p.Families.Items {
		if !f.V.Range(p.CIDRs.Values()).IsValid() {
			r.problems.Addf(f.Pos, "add one to pods.cidrs, or drop the family", "pods have the family %s, but no range of it", f.V)
		}
	}
	for i, c := range p.CIDRs.Items {
		if most := c.V.Addr().BitLen() - 2; c.V.Bits() > most {
			r.problems.Addf(c.Pos, fmt.Sprintf("use a /%d or wider", most), "%s has no room for a gateway and a pod", c.V)
		}
		if k := slices.IndexFunc(p.CIDRs.Values()[:i], c.V.Overlaps); k >= 0 {
			r.problems.Addf(c.Pos, "list each range once", "the pod ranges %s and %s overlap", p.CIDRs.Items[k].V, c.V)
		}
		if prefixes.Overlap(prefixes.Must("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "::/127", "fe80::/10", "ff00::/8"), c.V) {
			r.problems.Addf(c.Pos, "use a unicast range, such as a private one", "%s holds loopback, multicast or other addresses that no pod can have", c.V)
		}
	}
}

func (r *resolver) validateENIPods(pool *Pool) {
	p := &pool.Pods
	if len(p.CIDRs.Items) > 0 {
		r.problems.Addf(p.CIDRs.Pos, "remove it; for a range of their own, give the pool podSubnets", "with aws-eni, pods take their subnet's addresses and have no cidrs")
	}
	if p.Link.V == Bridge {
		r.problems.Addf(p.Link.Pos, "use link: routed", "ENI addresses share no range that a bridge could hold")
	}
	for _, name := range pool.Subnets.Items {
		s := r.Subnet(name.V)
		if s == nil {
			continue
		}
		from := r.PodSubnet(pool, s)
		if from == nil {
			r.problems.Addf(pool.PodSubnets.Pos, "add one in that zone", "pool %q has no pod subnet in zone %q of subnet %q", pool.Name.V, s.Zone.V, s.Name.V)
			continue
		}
		for _, f := range p.Families.Items {
			if !from.Range(f.V).IsValid() {
				r.problems.Addf(f.Pos, "give the subnet a range of that family, or set pods.families", "pods need %s addresses, and subnet %q has none", f.V.Title(), from.Name.V)
			}
		}
	}
}

func (r *resolver) validateExpectation(e Expectation) {
	r.within(e.Port, "a port", 1, 65535)
	if !e.From.IsSet() || !e.To.IsSet() {
		r.problems.Addf(e.Pos, "write it like {from: pod, to: internet}", "an expectation needs both from and to")
		return
	}
	if err := r.checkSender(e.From.V); err != nil {
		r.problems.Addf(e.From.Pos, "", "%v", err)
	}
	if err := r.checkReceiver(e.From.V, e.To.V); err != nil {
		r.problems.Addf(e.To.Pos, "", "%v", err)
	}
	if to := e.To.V; to.Kind == AddressParty && e.Family.IsSet() && e.Family.V != FamilyOf(to.Addr) {
		r.problems.Addf(e.Family.Pos, "leave the family out", "%s is not an %s address", to, e.Family.V.Title())
	}
}
