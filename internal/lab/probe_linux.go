package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/inet"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// An echo is the answer to a probe: who got it, and from which address.
type echo struct {
	Receiver string
	Source   netip.Addr
}

func identity(h fleet.Host) string { return fmt.Sprintf("%s %q", h.Kind, h) }

func listenIn(ns *namespace.Net, port uint16) (listener net.Listener, err error) {
	err = ns.Do(func() error {
		// Go's own listeners go by what it once found of IPv6, in whichever namespace that was.
		c, err := socket.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0, "listener", nil)
		if err != nil {
			return err
		}
		defer c.Close()
		err = errors.Join(c.SetsockoptInt(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0), c.Bind(&unix.SockaddrInet6{Port: int(port)}), c.Listen(unix.SOMAXCONN))
		if err != nil {
			return err
		}
		raw, err := c.SyscallConn()
		if err != nil {
			return err
		}
		return errors.Join(raw.Control(func(fd uintptr) { listener, err = adopt(int(fd)) }), err)
	})
	return listener, err
}

func adopt(fd int) (net.Listener, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(own), "listener")
	defer f.Close()
	return net.FileListener(f)
}

// An answerer is a namespace, and who it says that it is.
type answerer struct {
	in *namespace.Net
	as fleet.Host
}

func (s *space) listen(as fleet.Host) {
	s.b.answering = append(s.b.answering, answerer{s.Net, as})
	s.try("answer probes", func() error { return answerProbes(s.Net, as, nil) })
}

// answerProbes tells every caller that admit lets in who answered, and from where the call came.
func answerProbes(ns *namespace.Net, as fleet.Host, admit func(net.Conn, netip.Addr) bool) error {
	return answerOn(ns, as, probePort, admit)
}

func answerOn(ns *namespace.Net, as fleet.Host, port uint16, admit func(net.Conn, netip.Addr) bool) error {
	listener, err := listenIn(ns, port)
	if err != nil {
		return err
	}
	go func() { // until the lab's process ends
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			from, _ := netip.ParseAddrPort(c.RemoteAddr().String()) // the listener wrote it
			if source := from.Addr().Unmap(); admit == nil || admit(c, source) {
				_ = json.NewEncoder(c).Encode(echo{identity(as), source}) // the prober sees a failure as a drop
			}
			_ = c.Close()
		}
	}()
	return nil
}

// probe opens one connection. An error is the lab's own fault, never the network's answer.
func (l *lab) probe(c fleet.Conn, limit time.Duration) (fleet.Fate, netip.Addr, error) {
	dropped, target := fleet.Fate{Verdict: cluster.Dropped}, c.Dial
	if a := target.Addr(); fleet.IsMetadata(a) {
		target = netip.AddrPortFrom(metadataAddr(l.Cluster.Network.Provider.V, cluster.FamilyOf(a)), target.Port())
	}
	var sock *socket.Conn
	kind, talk := unix.SOCK_STREAM, hear
	if c.Ports.Protocol == cluster.UDP {
		kind, talk = unix.SOCK_DGRAM, ask
	}
	err := l.spaceOf(c.From).Do(func() (err error) {
		sock, err = inet.Socket(cluster.FamilyOf(target.Addr()), kind)
		return err
	})
	if err != nil {
		return dropped, netip.Addr{}, err
	}
	defer sock.Close()
	if c.From.Addr.IsValid() {
		if err := sock.Bind(inet.Sockaddr(netip.AddrPortFrom(c.From.Addr, 0))); err != nil {
			return dropped, netip.Addr{}, fmt.Errorf("send from %s: %w", c.From.Addr, err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var answer echo
	if _, err := sock.Connect(ctx, inet.Sockaddr(target)); err != nil || !talk(ctx, sock, &answer) || !isReceiver(c.To, answer.Receiver) {
		return dropped, netip.Addr{}, nil
	}
	return fleet.Fate{Verdict: cluster.Delivered, SeenAs: l.SeenAs(c, answer.Source)}, answer.Source, nil
}

func hear(ctx context.Context, sock *socket.Conn, answer *echo) bool {
	deadline, _ := ctx.Deadline()
	return sock.SetDeadline(deadline) == nil && json.NewDecoder(sock).Decode(answer) == nil
}

// isReceiver reports whether the one who answered is the one that was meant.
func isReceiver(want fleet.Host, got string) bool {
	switch want.Kind {
	case cluster.AddressParty:
		return true
	case cluster.CloudParty: // by its endpoint, or at the same address on the internet
		return slices.Contains([]string{identity(fleet.Host{Kind: cluster.CloudParty}), identity(fleet.Host{Kind: cluster.InternetParty})}, got)
	default:
		return identity(want) == got
	}
}
