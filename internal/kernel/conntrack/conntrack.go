//go:build linux

// Package conntrack forgets flows. A steady UDP sender keeps its flow's entry alive for ever, and with it
// a translation that no rule asks for any more. An entry of any protocol lets its packets past NetworkPolicy.
package conntrack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// From linux/netfilter/nfnetlink_conntrack.h, and the filter's flags from nf_conntrack_netlink.c.
const (
	msgGet, msgDelete = 1, 2

	attrOriginal, attrReply, attrZone, attrFilter = 1, 2, 18, 25

	tupleIP, tupleProto      = 1, 2
	ipv4Source, ipv6Source   = 1, 3
	protoNumber, protoToPort = 1, 3

	filterOriginal             = 1
	matchProtocol, matchToPort = 1 << 3, 1 << 5
)

type attrs = nfnetlink.Attrs

// A Scope is the protocols whose flows are meant.
type Scope bool

// The scopes.
const (
	UDP          Scope = false
	AllProtocols Scope = true
)

// ForgetPorts deletes the family's UDP flows that were sent to any of the ports.
func ForgetPorts(s *nfnetlink.Socket, f cluster.Family, ports []uint16) error {
	// Each filtered delete walks the whole table, so for many ports one dump is cheaper.
	const few = 8
	if len(ports) <= few {
		err := deleteByPort(s, f, ports)
		// Older kernels take the filter for an incomplete flow.
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
	}
	return deleteListed(s, f, UDP, func(flow attrs) bool { return slices.Contains(ports, dialedPort(flow)) })
}

// Ports lists, each once, the ports to which the UDP flows of both families were sent.
func Ports(s *nfnetlink.Socket) ([]uint16, error) {
	var ports []uint16
	for _, f := range cluster.Families() {
		if err := list(s, f, UDP, func(flow attrs) { ports = append(ports, dialedPort(flow)) }); err != nil {
			return nil, err
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

func dialedPort(flow attrs) uint16 {
	if port := flow.Get(attrOriginal).Get(tupleProto).Get(protoToPort); len(port) == 2 {
		return binary.BigEndian.Uint16(port)
	}
	return 0
}

// ForgetAddress deletes the flows that a opened or answers.
func ForgetAddress(s *nfnetlink.Socket, a netip.Addr, scope Scope) error {
	f := cluster.FamilyOf(a)
	source := cluster.Pick[uint16](f, ipv4Source, ipv6Source)
	if f == cluster.IPv4 {
		err := deleteBySource(s, a, scope)
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
	}
	// IPv6 addresses are compared here: a kernel whose filter has that test
	// inverted would delete the flows of everyone else.
	return deleteListed(s, f, scope, func(flow attrs) bool {
		return bytes.Equal(flow.Get(attrOriginal).Get(tupleIP).Get(source), a.AsSlice()) ||
			bytes.Equal(flow.Get(attrReply).Get(tupleIP).Get(source), a.AsSlice())
	})
}

func message(kind uint8, flags uint16, f cluster.Family, a attrs) nfnetlink.Message {
	return nfnetlink.Message{
		Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: kind, Flags: flags, Attrs: a,
		Family: cluster.Pick[uint8](f, unix.AF_INET, unix.AF_INET6), About: "forget flows",
	}
}

func udp() attrs { return attrs{}.Bytes(protoNumber, []byte{unix.IPPROTO_UDP}) }

// filter selects flows whose tuple in one direction has the flagged fields of this one.
func filter(direction uint16, tuple attrs, flags uint32) attrs {
	which := filterOriginal + direction - attrOriginal
	return attrs{}.Nest(direction, tuple).
		Nest(attrFilter, attrs{}.Bytes(which, binary.NativeEndian.AppendUint32(nil, flags)))
}

func deleteByPort(s *nfnetlink.Socket, f cluster.Family, ports []uint16) error {
	for _, port := range ports {
		tuple := attrs{}.Nest(tupleProto, udp().Bytes(protoToPort, binary.BigEndian.AppendUint16(nil, port)))
		if err := s.Do(message(msgDelete, 0, f, filter(attrOriginal, tuple, matchProtocol|matchToPort)), nil); err != nil {
			return err
		}
	}
	return nil
}

func deleteBySource(s *nfnetlink.Socket, a netip.Addr, scope Scope) error {
	const matchSource = 1 << 0
	tuple, flags := attrs{}.Nest(tupleIP, attrs{}.Bytes(ipv4Source, a.AsSlice())), uint32(matchSource)
	if scope == UDP {
		tuple, flags = tuple.Nest(tupleProto, udp()), flags|matchProtocol
	}
	for _, direction := range []uint16{attrOriginal, attrReply} {
		if err := s.Do(message(msgDelete, 0, cluster.IPv4, filter(direction, tuple, flags)), nil); err != nil {
			return err
		}
	}
	return nil
}

// list dumps the family's flows. The oldest kernels ignore the filter.
func list(s *nfnetlink.Socket, f cluster.Family, scope Scope, each func(flow attrs)) error {
	dump := message(msgGet, unix.NLM_F_DUMP, f, nil)
	if dump.About = "list flows"; scope == UDP {
		dump.Attrs = filter(attrOriginal, attrs{}.Nest(tupleProto, udp()), matchProtocol)
	}
	return s.Do(dump, func(flow attrs) {
		if scope == AllProtocols || bytes.Equal(flow.Get(attrOriginal).Get(tupleProto).Get(protoNumber), []byte{unix.IPPROTO_UDP}) {
			each(flow)
		}
	})
}

// deleteListed deletes the stale flows singly.
func deleteListed(s *nfnetlink.Socket, f cluster.Family, scope Scope, stale func(flow attrs) bool) error {
	var doomed []attrs
	err := list(s, f, scope, func(flow attrs) {
		if !stale(flow) {
			return
		}
		key := attrs{}.Nest(attrOriginal, flow.Get(attrOriginal))
		if zone := flow.Get(attrZone); zone != nil {
			key = key.Bytes(attrZone, zone)
		}
		doomed = append(doomed, key)
	})
	if err != nil {
		return err
	}
	for _, key := range doomed {
		if err := s.Do(message(msgDelete, 0, f, key), nil); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}
