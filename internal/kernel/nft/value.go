//go:build linux

package nft

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Type is the kind of a value in a set.
type Type struct {
	name string
	id   uint32 // the nft program's number for it, which the kernel only stores
	size uint32
}

// The types, but for addresses.
var (
	LinkType     = Type{"ifname", 41, unix.IFNAMSIZ}
	ProtocolType = Type{"inet_proto", 12, 1}
	PortType     = Type{"inet_service", 13, 2}
	targetType   = Type{"integer", 4, 16}
)

// AddrType is the type of the family's addresses.
func AddrType(f cluster.Family) Type {
	return cluster.Pick(f, Type{"ipv4_addr", 7, 4}, Type{"ipv6_addr", 8, 16})
}

func (t Type) String() string { return t.name }

// A Value is a constant in a rule or set.
type Value struct {
	text string
	data []byte
}

func (v Value) String() string { return v.text }

// The transport protocols.
var (
	TCP    = Value{"tcp", []byte{unix.IPPROTO_TCP}}
	UDP    = Value{"udp", []byte{unix.IPPROTO_UDP}}
	SCTP   = Value{"sctp", []byte{unix.IPPROTO_SCTP}}
	ICMP   = Value{"icmp", []byte{unix.IPPROTO_ICMP}}
	ICMPv6 = Value{"ipv6-icmp", []byte{unix.IPPROTO_ICMPV6}}
)

// The ICMPv6 types of neighbor discovery.
var (
	RouterAdvert    = Value{"nd-router-advert", []byte{134}}
	NeighborSolicit = Value{"nd-neighbor-solicit", []byte{135}}
	NeighborAdvert  = Value{"nd-neighbor-advert", []byte{136}}
	Redirect        = Value{"nd-redirect", []byte{137}}
)

// The Ethernet types.
var (
	EtherIPv4 = Value{"ip", []byte{0x08, 0x00}}
	EtherIPv6 = Value{"ip6", []byte{0x86, 0xdd}}
	EtherARP  = Value{"arp", []byte{0x08, 0x06}}
	EtherVLAN = Value{"8021q", []byte{0x81, 0x00}}
	EtherQinQ = Value{"8021ad", []byte{0x88, 0xa8}}
)

// Addr is an IP address.
func Addr(a netip.Addr) Value { return Value{a.String(), a.AsSlice()} }

// Target is an IPv6 address in a [TargetSet].
func Target(a netip.Addr) Value { return Value{"0x" + hex.EncodeToString(a.AsSlice()), a.AsSlice()} }

// Port is a port number.
func Port(port uint16) Value {
	return Value{strconv.Itoa(int(port)), binary.BigEndian.AppendUint16(nil, port)}
}

// Link is the name of a link.
func Link(name string) Value {
	data := make([]byte, unix.IFNAMSIZ)
	copy(data, name)
	return Value{strconv.Quote(name), data}
}

// WholeLink is [Link] without the padding, as iptables reads a name. It cannot be in a set.
func WholeLink(name string) Value { return Value{strconv.Quote(name), append([]byte(name), 0)} }

// LinkPrefix stands for every link whose name starts so. It cannot be in a set.
func LinkPrefix(prefix string) Value { return Value{strconv.Quote(prefix + "*"), []byte(prefix)} }

// VNI is a VXLAN network identifier.
func VNI(vni uint32) Value {
	return Value{strconv.Itoa(int(vni)), binary.BigEndian.AppendUint32(nil, vni)[1:]}
}

// padded rounds a size up to whole registers, as each part of a concatenation is.
func padded(size uint32) uint32 { return (size + 3) &^ 3 }

func concatValues(values []Value) []byte {
	if len(values) == 1 {
		return values[0].data
	}
	var data []byte
	for _, v := range values {
		data = append(append(data, v.data...), make([]byte, -len(v.data)&3)...)
	}
	return data
}

func concatTypes(types []Type) (id, size uint32) {
	if len(types) == 1 {
		return types[0].id, types[0].size
	}
	const bitsPerType = 6
	for _, t := range types {
		id, size = id<<bitsPerType|t.id, size+padded(t.size)
	}
	return id, size
}
