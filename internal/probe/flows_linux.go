package probe

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/kernel/conntrack"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
)

// podPort is where each pod answers.
const podPort = 7000

// A trial is a flow that is yet to be tried, unless it has an outcome already.
type trial struct {
	Flow
	from place
	// want is nil for an address that the user named.
	want *receiver
}

// tryFlows tries the node-local flows and the named addresses from the pod, and then from the node those addresses that failed.
func (s *session) tryFlows(ctx context.Context) (flows []Flow, err error) {
	if s.nodeAddresses, err = nodeAddresses(); err != nil {
		return nil, err
	}
	var trials []trial
	for _, f := range cluster.Families() {
		if f.Addr(s.pod.addresses).IsValid() {
			local, err := s.localTrials(f)
			if err != nil {
				return nil, err
			}
			trials = append(trials, local...)
		}
	}
	named := func(from cluster.PartyKind, in place, to netip.AddrPort) trial {
		return trial{Flow: Flow{From: from, To: cluster.AddressParty, Family: cluster.FamilyOf(to.Addr()), Dialed: to}, from: in}
	}
	for _, to := range s.To {
		trials = append(trials, named(cluster.PodParty, s.pod.ns.Do, to))
	}
	if flows, err = s.try(ctx, trials); err != nil {
		return nil, err
	}
	trials = nil
	for _, flow := range flows {
		if flow.To == cluster.AddressParty && flow.failed() {
			trials = append(trials, named(cluster.NodeParty, onNode, flow.Dialed))
		}
	}
	compared, err := s.try(ctx, trials)
	return append(flows, compared...), err
}

// localTrials starts the receivers of one family.
func (s *session) localTrials(f cluster.Family) (trials []trial, err error) {
	answer := func(in place, at netip.AddrPort) (r *receiver) {
		if err == nil {
			if r, err = listen(in, at); err == nil {
				s.closers = append(s.closers, r)
			}
		}
		return r
	}
	everywhere := netip.AddrPortFrom(f.Everything().Addr(), podPort)
	inPod, toPod := answer(s.pod.ns.Do, everywhere), netip.AddrPortFrom(f.Addr(s.pod.addresses), podPort)

	var inNeighbor, inNode *receiver
	var fromNeighbor place
	var toNeighbor, toNode, toMapped netip.AddrPort
	noNeighbor, noNode, noMapping := s.noNeighbor, "", ""
	if noNeighbor == "" {
		fromNeighbor, toNeighbor = s.neighbor.ns.Do, netip.AddrPortFrom(f.Addr(s.neighbor.addresses), podPort)
		if inNeighbor = answer(fromNeighbor, everywhere); !toNeighbor.IsValid() {
			noNeighbor = "the second pod has no " + f.Title() + " address"
		}
	}
	nodeIP, errNode := s.nodeIP(f)
	if !nodeIP.IsValid() {
		noNode = "the node has no " + f.Title() + " address"
	} else if inNode = answer(onNode, netip.AddrPortFrom(nodeIP, 0)); inNode != nil {
		toNode = addrPort(inNode.Addr())
	}
	if len(s.pod.Ports) == 0 {
		noMapping = "no plugin of the network has the portMappings capability"
	} else {
		toMapped = netip.AddrPortFrom(nodeIP, uint16(s.pod.Ports[0].HostPort))
	}
	if err := cmp.Or(err, errNode); err != nil {
		return nil, fmt.Errorf("prepare the %s flows: %w", f.Title(), err)
	}

	add := func(from cluster.PartyKind, in place, to cluster.PartyKind, dial netip.AddrPort, want *receiver, lacks ...string) {
		t := trial{Flow{From: from, To: to, Family: f, Dialed: dial, Reason: cmp.Or(lacks...)}, in, want}
		if t.Reason != "" {
			t.Outcome, t.Dialed = Skipped, netip.AddrPort{}
		}
		trials = append(trials, t)
	}
	add(cluster.PodParty, s.pod.ns.Do, cluster.NodeParty, toNode, inNode, noNode)
	add(cluster.NodeParty, onNode, cluster.PodParty, toPod, inPod)
	add(cluster.PodParty, s.pod.ns.Do, cluster.NeighborParty, toNeighbor, inNeighbor, noNeighbor)
	add(cluster.NodeParty, onNode, cluster.HostPortParty, toMapped, inPod, noMapping, noNode)
	add(cluster.NeighborParty, fromNeighbor, cluster.HostPortParty, toMapped, inPod, noMapping, noNode, noNeighbor)
	add(cluster.PodParty, s.pod.ns.Do, cluster.SelfParty, toMapped, inPod, noMapping, noNode)
	return trials, nil
}

func nodeAddresses() (addrs []netip.Addr, err error) {
	route, err := rtnl.Open()
	if err != nil {
		return nil, err
	}
	defer route.Close()
	held, err := route.Addresses(nil)
	for _, a := range held {
		if addr, ok := netipx.FromStdIP(a.IP); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, err
}

// nodeIP is the address of the link with the default route, else of another real link, else the pod's gateway if the node holds that.
func (s *session) nodeIP(f cluster.Family) (netip.Addr, error) {
	links, err := discover.Links()
	var byDefault, others []netip.Addr
	for _, link := range links {
		for _, p := range link.Addresses {
			if link.DefaultRoute {
				byDefault = append(byDefault, p.Addr())
			} else if !link.Software {
				others = append(others, p.Addr())
			}
		}
	}
	gateways := slices.DeleteFunc(slices.Clone(s.pod.gateways), func(a netip.Addr) bool { return !slices.Contains(s.nodeAddresses, a) })
	return f.Addr(slices.Concat(byDefault, others, gateways)), err
}

// try runs the trials at once, so that all the silent ones cost one timeout.
func (s *session) try(ctx context.Context, trials []trial) ([]Flow, error) {
	limited, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	flows := make([]Flow, len(trials))
	var group errgroup.Group
	for i, t := range trials {
		if flows[i] = t.Flow; t.Outcome == Skipped {
			continue
		}
		group.Go(func() error {
			a, err := connect(limited, t.from, t.Dialed, t.want)
			if t.want == nil {
				a.seen = sourceLeaving(a.own, t.Dialed)
			}
			flows[i].Outcome, flows[i].Source, flows[i].SeenAs = a.outcome, a.seen, s.seenAs(a)
			return err
		})
	}
	return flows, cmp.Or(group.Wait(), ctx.Err())
}

// sourceLeaving asks the node what it made of a connection's source. A dataplane that tracks connections by itself leaves that unknown.
func sourceLeaving(own, to netip.AddrPort) (source netip.Addr) {
	if s, err := nfnetlink.Open(); err == nil {
		defer s.Close()
		source, _ = conntrack.SourceAfterNAT(s, own, to)
	}
	return source
}

func (s *session) seenAs(a attempt) cluster.SeenAs {
	switch {
	case slices.Contains(s.nodeAddresses, a.seen):
		return cluster.AsNode
	case a.seen.IsValid() && a.seen == a.own.Addr():
		return cluster.AsPod
	}
	return ""
}
