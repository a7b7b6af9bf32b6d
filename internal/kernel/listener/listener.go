//go:build linux

// Package listener lists the sockets that wait for clients in the calling thread's network namespace.
package listener

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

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

// TCP lists the addresses on which TCP servers listen to one of the ports. A socket that serves both families appears in both.
func TCP(ports []uint16) ([]netip.AddrPort, error) {
	return on(ports, unix.SOCK_STREAM, unix.IPPROTO_TCP, stateListening)
}

// UDP is like [TCP], for UDP sockets that are not connected.
func UDP(ports []uint16) ([]netip.AddrPort, error) {
	return on(ports, unix.SOCK_DGRAM, unix.IPPROTO_UDP, stateClosed)
}

func on(ports []uint16, kind int, protocol, state uint8) ([]netip.AddrPort, error) {
	// A listing walks a table that all namespaces share, so a few ports are quicker to try.
	const few = 8
	if len(ports) <= few && !slices.ContainsFunc(ports, func(port uint16) bool { return !canBind(kind, port) }) {
		return nil, nil
	}
	all, err := list(protocol, state)
	return slices.DeleteFunc(all, func(at netip.AddrPort) bool { return !slices.Contains(ports, at.Port()) }), err
}

// canBind proves that no socket of either family has the port. A refusal may have other causes.
func canBind(kind int, port uint16) bool {
	// A child that another thread forked meanwhile would hold the port until it ran its program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(unix.AF_INET6, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) == nil && unix.Bind(fd, &unix.SockaddrInet6{Port: int(port)}) == nil
}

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
