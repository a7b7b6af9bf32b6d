//go:build linux

// Package inet opens sockets that are not yet connected. Only a socket's birth needs
// a thread in its namespace, so thousands can then wait at once.
package inet

import (
	"net/netip"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// Socket opens one of a kind such as SOCK_STREAM in the calling thread's network namespace.
func Socket(f cluster.Family, kind int) (*socket.Conn, error) {
	return socket.Socket(cluster.Pick(f, unix.AF_INET, unix.AF_INET6), kind, 0, "probe", nil)
}

// Sockaddr is the kernel's form of an address.
func Sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

// AddrPortOf undoes [Sockaddr].
func AddrPortOf(s unix.Sockaddr) netip.AddrPort {
	switch s := s.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(s.Addr), uint16(s.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(s.Addr), uint16(s.Port))
	}
	return netip.AddrPort{}
}
