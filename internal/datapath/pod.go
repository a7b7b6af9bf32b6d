//go:build linux

package datapath

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/listener"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Pod is all that the node holds for one attachment. Its JSON form is part of a lease.
type Pod struct {
	Veth      string       `json:"veth"`
	Network   string       `json:"network"`
	Link      cluster.Link `json:"link"`
	Addresses []netip.Addr `json:"addresses"` // one per family, but on the drop-in
	Ports     []Port       `json:"ports,omitempty"`
	// Hairpin is the pod's own choice, if it made one.
	Hairpin *bool      `json:"hairpin,omitempty"`
	DropIn  *DropInPod `json:"dropIn,omitempty"`
	// MAC is the one that was asked for, if any.
	MAC  string `json:"mac,omitempty"`
	Role Role   `json:"role,omitempty"`
}

// HardwareAddr is that of the pod's interface. Unless asked for, it follows from the
// first address, so that neighbors' caches stay right when that passes to another pod.
func (p *Pod) HardwareAddr() net.HardwareAddr {
	if asked, err := net.ParseMAC(p.MAC); err == nil {
		return asked
	}
	return macFor(p.Addresses[0].String())
}

// HasHairpin reports whether the pod reaches itself through its own mapped port.
func (p *Pod) HasHairpin(network *plan.Network) bool {
	if p.Hairpin != nil && network.JobHairpin {
		return *p.Hairpin
	}
	return network.Hairpin
}

// A Port maps a port of the node to one of the pod, in one family.
type Port struct {
	Protocol Protocol `json:"protocol"`
	// Host's address is unspecified to mean every address of its family.
	Host netip.AddrPort `json:"host"`
	To   uint16         `json:"to"`
}

func (p Port) String() string { return fmt.Sprintf("%s/%s", p.Host, p.Protocol) }

// Collides reports whether some packet would match both ports.
func (p Port) Collides(other Port) bool {
	a, b := p.Host.Addr(), other.Host.Addr()
	return p.Protocol == other.Protocol && p.Host.Port() == other.Host.Port() && a.Is4() == b.Is4() &&
		(a == b || a.IsUnspecified() || b.IsUnspecified())
}

// A Protocol is a transport protocol whose ports can be mapped.
type Protocol string

// The protocols.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	SCTP Protocol = "sctp"
)

// Protocols lists the protocols.
func Protocols() []Protocol { return []Protocol{TCP, UDP, SCTP} }

func (p Protocol) value() nft.Value {
	switch p {
	case UDP:
		return nft.UDP
	case SCTP:
		return nft.SCTP
	default:
		return nft.TCP
	}
}

// members lists the pod's set elements, each once.
func (p *Pod) members() []nft.Member {
	var out []nft.Member
	seen := map[string]bool{}
	add := func(table nft.Family, set string, key []nft.Value, data ...nft.Value) {
		m := nft.Member{Family: table, Table: TableName, Set: set, Element: nft.Element{Key: key, Data: data}}
		if id := memberID(m); !seen[id] {
			seen[id] = true
			out = append(out, m)
		}
	}
	for _, a := range p.Addresses {
		f, own := cluster.FamilyOf(a), nft.Addr(a)
		source := []nft.Value{nft.Link(p.Veth), own}
		switch {
		case p.DropIn != nil:
			if p.DropIn.Masquerade {
				add(nft.Inet, masqueradedSet.of(f), []nft.Value{own})
			}
		case p.Link == cluster.Bridge:
			add(nft.Bridge, sourcesSet.of(f), source)
			if f == cluster.IPv6 {
				add(nft.Bridge, targetsSet, []nft.Value{nft.Link(p.Veth), nft.Target(a)})
			}
		default:
			add(nft.Inet, sourcesSet.of(f), source)
		}
		add(nft.Inet, selfSet.of(f), []nft.Value{own, own})
		if p.Hairpin != nil && *p.Hairpin {
			add(nft.Inet, hairpinOnSet.of(f), []nft.Value{own})
		} else if p.Hairpin != nil {
			add(nft.Inet, hairpinOffSet.of(f), []nft.Value{own})
		}
		if a != f.Addr(p.Addresses) {
			continue // ports lead to a family's first address
		}
		for _, port := range p.Ports {
			host, protocol, number := port.Host.Addr(), port.Protocol.value(), nft.Port(port.Host.Port())
			switch {
			case cluster.FamilyOf(host) != f:
				continue
			case host.IsUnspecified():
				add(nft.Inet, portsMap.of(f), []nft.Value{protocol, number}, own, nft.Port(port.To))
			default:
				add(nft.Inet, boundPortsMap.of(f), []nft.Value{nft.Addr(host), protocol, number}, own, nft.Port(port.To))
			}
			if p.Link == cluster.Bridge {
				add(nft.Inet, mappedSet.of(f), []nft.Value{own, protocol, number})
			}
		}
	}
	return out
}

// Admit lets the pod send from its addresses, and maps its ports.
func (k *Kernel) Admit(p *Pod) error { return k.nft.Add(p.members()) }

// Expel undoes [Kernel.Admit], but for what the successor, if not nil, has too.
// The caller must know that the pod's addresses and ports are still its own.
func (k *Kernel) Expel(p, successor *Pod) error {
	kept := map[string]bool{}
	if successor != nil {
		for _, m := range successor.members() {
			kept[memberID(m)] = true
		}
	}
	return k.nft.Delete(slices.DeleteFunc(p.members(), func(m nft.Member) bool { return kept[memberID(m)] }))
}

func memberID(m nft.Member) string { return m.Family.String() + " " + m.Set + " " + m.String() }

// Listening returns a socket of the node's own whose clients one of the ports
// would capture. A kernel that cannot list its sockets is taken to have none.
func (k *Kernel) Listening(ports []Port) (Port, bool) {
	for protocol, list := range map[Protocol]func([]uint16) ([]netip.AddrPort, error){TCP: listener.TCP, UDP: listener.UDP} {
		var numbers []uint16
		for _, p := range ports {
			if p.Protocol == protocol {
				numbers = append(numbers, p.Host.Port())
			}
		}
		slices.Sort(numbers)
		sockets, _ := list(slices.Compact(numbers))
		for _, at := range sockets {
			socket := Port{Protocol: protocol, Host: at}
			if at.Addr() != netip.IPv6Loopback() && slices.ContainsFunc(ports, socket.Collides) {
				return socket, true
			}
		}
	}
	return Port{}, false
}
