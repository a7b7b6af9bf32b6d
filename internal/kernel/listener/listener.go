//go:build linux

// Package listener lists the sockets that wait for clients in the calling thread's network namespace.
package listener

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// From linux/inet_diag.h.
const (
	requestSize, replySize = 56, 72
	attrIPv6Only           = 11
	// An unconnected UDP socket counts as closed.
	stateClosed, stateListening = 7, 10
)

// TCP lists the addresses that TCP servers listen on. A socket that serves both families appears in both.
func TCP() ([]netip.AddrPort, error) { return list(unix.IPPROTO_TCP, stateListening) }

// UDP is like [TCP], for UDP sockets that are not connected.
func UDP() ([]netip.AddrPort, error) { return list(unix.IPPROTO_UDP, stateClosed) }

func list(protocol, state uint8) ([]netip.AddrPort, error) {
	var out []netip.AddrPort
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		body := make([]byte, requestSize)
		body[0], body[1] = family, protocol
		binary.NativeEndian.PutUint32(body[4:], 1<<state)
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.AddRawData(body)
		replies, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
		if err != nil {
			return nil, fmt.Errorf("list listening sockets: %w", err)
		}
		for _, r := range replies {
			if len(r) >= replySize {
				out = append(out, served(r)...)
			}
		}
	}
	return out, nil
}

func served(reply []byte) []netip.AddrPort {
	port := binary.BigEndian.Uint16(reply[4:])
	if reply[0] == unix.AF_INET {
		return []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte(reply[8:])), port)}
	}
	addr := netip.AddrFrom16([16]byte(reply[8:])).Unmap()
	out := []netip.AddrPort{netip.AddrPortFrom(addr, port)}
	if only := nfnetlink.Attrs(reply[replySize:]).Get(attrIPv6Only); addr.IsUnspecified() && len(only) == 1 && only[0] == 0 {
		out = append(out, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
	}
	return out
}
