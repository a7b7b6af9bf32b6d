//go:build linux

package datapath

import (
	"errors"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/conntrack"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

// dialedSet holds the node's UDP ports that anyone has sent to. Even a filtered
// delete walks the whole conntrack table, and a port outside this set needs none.
const dialedSet = "dialed_udp"

func dialed(port uint16) nft.Member {
	return nft.Member{Family: nft.Inet, Table: TableName, Set: dialedSet, Element: nft.Element{Key: []nft.Value{nft.Port(port)}}}
}

// noteDialedPorts runs before any DNAT, so a flow that misses a new mapping is in the set by then.
// The chains translate nothing. As NAT chains they see a flow's first packet, and cost the others nothing.
func (r *ruleset) noteDialedPorts() {
	const everyPort, firstNAT = 1 << 16, -199
	r.set(nft.Set{Name: dialedSet, Key: []nft.Type{nft.PortType}, Capacity: everyPort})
	note := func(chain string, point nft.Point) {
		r.hook(chain, nft.NAT, point, firstNAT)
		r.rule(chain, nft.Protocol.Is(nft.UDP), nft.New, nft.ToLocal, nft.Record(nft.DestPort, dialedSet))
	}
	note("note_arriving", nft.Prerouting)
	note("note_local", nft.Output)
}

// CatchUp accounts for the UDP flows that began while our rules were missing.
// It needs a plan to have been applied.
func (k *Kernel) CatchUp(pods []*Pod) error {
	numbers, err := conntrack.Ports(k.netfilter)
	if err != nil {
		return err
	}
	// In parts, since a user namespace limits the size of a transaction.
	const part = 4096
	for numbers := range slices.Chunk(numbers, part) {
		members := make([]nft.Member, len(numbers))
		for i, number := range numbers {
			members[i] = dialed(number)
		}
		if err := k.nft.Add(members); err != nil {
			return err
		}
	}
	var ports []Port
	for _, p := range pods {
		ports = append(ports, p.Ports...)
	}
	return k.ForgetFlowsTo(ports)
}

// ForgetFlowsTo makes the kernel decide anew where UDP packets to the ports go.
func (k *Kernel) ForgetFlowsTo(ports []Port) error {
	stale := map[cluster.Family][]uint16{}
	for _, p := range ports {
		f, number := cluster.FamilyOf(p.Host.Addr()), p.Host.Port()
		if p.Protocol != UDP || slices.Contains(stale[f], number) {
			continue
		}
		if has, err := k.nft.Has(dialed(number)); err != nil {
			return err
		} else if has {
			stale[f] = append(stale[f], number)
		}
	}
	for f, numbers := range stale {
		if err := conntrack.ForgetPorts(k.netfilter, f, numbers); err != nil {
			return err
		}
	}
	return nil
}

// Retire removes an expelled pod's veth, and ends the UDP flows from and to it.
func (k *Kernel) Retire(p *Pod) error {
	// Side by side, as the one mostly waits and the other computes. Each has its own socket.
	forgotten := make(chan error)
	go func() { forgotten <- k.ForgetFlowsOf(p.Addresses) }()
	err := k.Unwire(p.HostLink())
	return errors.Join(err, <-forgotten)
}
