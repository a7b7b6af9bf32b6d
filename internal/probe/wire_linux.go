package probe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/inet"
)

// A place runs a function in a network namespace.
type place func(func() error) error

// onNode is the place where this process is.
func onNode(f func() error) error { return f() }

// An echo is the answer to a connection: who took it, and from where it came.
type echo struct {
	Receiver string
	Source   netip.Addr
}

// A receiver answers TCP connections.
type receiver struct {
	net.Listener
	name string
}

// listen answers until the receiver is closed. It reads nothing, and tells a caller only its own address.
func listen(in place, at netip.AddrPort) (*receiver, error) {
	r := &receiver{name: rand.Text()}
	err := in(func() (err error) {
		r.Listener, err = net.ListenTCP(cluster.Pick(cluster.FamilyOf(at.Addr()), "tcp4", "tcp6"), net.TCPAddrFromAddrPort(at))
		return err
	})
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			c, err := r.Accept()
			if err != nil {
				return
			}
			_ = json.NewEncoder(c).Encode(echo{r.name, addrPort(c.RemoteAddr()).Addr()}) // the caller sees a failure
			_ = c.Close()
		}
	}()
	return r, nil
}

func addrPort(a net.Addr) netip.AddrPort {
	both, _ := netip.ParseAddrPort(a.String()) // package net wrote it
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// reservePort binds a free port of the node without listening, so that no server takes it while it is mapped.
// It is an ephemeral one, and so by default above the ports that Kubernetes and Nomad hand out.
func reservePort() (port int, holder io.Closer, err error) {
	c, err := inet.Socket(cluster.IPv4, unix.SOCK_STREAM)
	if err != nil {
		return 0, nil, fmt.Errorf("find a free port: %w", err)
	}
	if err = c.Bind(&unix.SockaddrInet4{}); err == nil {
		var own unix.Sockaddr
		if own, err = c.Getsockname(); err == nil {
			return int(inet.AddrPortOf(own).Port()), c, nil
		}
	}
	return 0, nil, fmt.Errorf("find a free port: %w", errors.Join(err, c.Close()))
}

// An attempt is one connection, as its sender saw it.
type attempt struct {
	outcome Outcome
	// own is the sender's end, and seen the source that the receiver saw.
	own  netip.AddrPort
	seen netip.Addr
}

// connect opens one connection, and sends nothing on it. With a receiver, it hears who took it. An error is never the network's answer.
func connect(ctx context.Context, from place, to netip.AddrPort, want *receiver) (a attempt, err error) {
	var sock *socket.Conn
	err = from(func() (err error) {
		sock, err = inet.Socket(cluster.FamilyOf(to.Addr()), unix.SOCK_STREAM)
		return err
	})
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return attempt{outcome: Unreachable}, nil
	} else if err != nil {
		return a, fmt.Errorf("open a socket: %w", err)
	}
	defer sock.Close()
	_, err = sock.Connect(ctx, inet.Sockaddr(to))
	if own, err := sock.Getsockname(); err == nil {
		a.own = inet.AddrPortOf(own)
	}
	if a.outcome = outcomeOf(ctx, err, Unreachable); err != nil || want == nil {
		return a, nil
	}
	const longest = 256
	var answer echo
	stop := context.AfterFunc(ctx, func() { _ = sock.Close() })
	defer stop()
	err = json.NewDecoder(io.LimitReader(sock, longest)).Decode(&answer)
	if a.outcome = outcomeOf(ctx, err, Misrouted); err == nil && answer.Receiver != want.name {
		a.outcome = Misrouted
	} else if err == nil {
		a.seen = answer.Source
	}
	return a, nil
}

func outcomeOf(ctx context.Context, err error, otherwise Outcome) Outcome {
	switch {
	case err == nil:
		return Delivered
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return Refused
	case ctx.Err() != nil, errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded), errors.Is(err, unix.ETIMEDOUT):
		return TimedOut
	}
	return otherwise
}
