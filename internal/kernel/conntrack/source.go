//go:build linux

package conntrack

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// SourceAfterNAT returns the source with which a TCP connection goes on from here. It fails if that is not tracked.
func SourceAfterNAT(s *nfnetlink.Socket, from, to netip.AddrPort) (translated netip.Addr, err error) {
	const protoFromPort = 2
	f := cluster.FamilyOf(from.Addr())
	source := cluster.Pick[uint16](f, ipv4Source, ipv6Source)
	destination := source + 1
	tuple := attrs{}.
		Nest(tupleIP, attrs{}.Bytes(source, from.Addr().AsSlice()).Bytes(destination, to.Addr().AsSlice())).
		Nest(tupleProto, attrs{}.Bytes(protoNumber, []byte{unix.IPPROTO_TCP}).
			Bytes(protoFromPort, binary.BigEndian.AppendUint16(nil, from.Port())).
			Bytes(protoToPort, binary.BigEndian.AppendUint16(nil, to.Port())))
	get := message(msgGet, 0, f, attrs{}.Nest(attrOriginal, tuple))
	get.About = "look a flow up"
	err = s.Do(get, func(flow attrs) {
		translated, _ = netip.AddrFromSlice(flow.Get(attrReply).Get(tupleIP).Get(destination))
	})
	return translated, err
}
