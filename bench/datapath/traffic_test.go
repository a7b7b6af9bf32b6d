//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A measure is one kind of traffic.
type measure struct {
	name string
	step func(*line) error
	// steps make a turn of some milliseconds.
	steps int
	// worth is what one step counts in the measure's unit.
	worth  float64
	format string
}

const chunk = 128 << 10

var (
	throughput  = &measure{"Throughput, Gbit/s", (*line).stream, 200, chunk * 8 / 1e9, "%.1f"}
	exchanges   = &measure{"Requests, 1,000/s", (*line).exchange, 400, 1e-3, "%.1f"}
	connections = &measure{"Connections, 1,000/s", (*line).reconnect, 100, 1e-3, "%.2f"}

	buffer = make([]byte, chunk)
)

// A line is a client's way to a server, and one open connection along it. One thread plays both ends. A
// veth delivers in the sender's context, so that thread's CPU time covers the packet's whole path.
type line struct {
	client   *sandbox.Host
	to       netip.AddrPort
	listener int
	near     int
	far      int
}

// patience turns a lost path into a failure.
var patience = unix.Timeval{Sec: 30}

func socket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return fd, unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &patience)
}

// prepare readies a socket for data. One that is accepted inherits this from its listener.
func prepare(fd int) error {
	return errors.Join(unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &patience),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		// A machine's default may pace by timers, whose work no thread is charged for.
		unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"))
}

func listen(b *testing.B, server *sandbox.Host) (fd int) {
	server.Must(func() (err error) {
		if fd, err = socket(); err != nil {
			return err
		}
		b.Cleanup(func() { _ = unix.Close(fd) })
		return errors.Join(prepare(fd), unix.Bind(fd, &unix.SockaddrInet4{Port: podPort}), unix.Listen(fd, 128))
	})
	return fd
}

func newLine(b *testing.B, client *sandbox.Host, to netip.Addr, port, listener int) *line {
	l := &line{client: client, to: netip.AddrPortFrom(to, uint16(port)), listener: listener}
	client.Must(func() (err error) {
		if l.near, l.far, err = l.connect(); err != nil {
			return err
		}
		b.Cleanup(func() { _ = reset(l.near, l.far) })
		return prepare(l.near)
	})
	return l
}

// rate takes one turn, and returns the measure per second of CPU time.
func (l *line) rate(m *measure) (rate float64) {
	l.client.Must(func() error {
		var start time.Duration
		for i := -m.steps / 10; i < m.steps; i++ { // the first steps only warm the caches
			if i == 0 {
				start = threadTime()
			}
			if err := m.step(l); err != nil {
				return err
			}
		}
		rate = m.worth * float64(m.steps) / (threadTime() - start).Seconds()
		return nil
	})
	return rate
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // it fails only on a bad argument
	return time.Duration(now.Nano())
}

func (l *line) stream() error { return pass(l.near, l.far, buffer) }

func (l *line) exchange() error {
	return errors.Join(pass(l.near, l.far, buffer[:1]), pass(l.far, l.near, buffer[:1]))
}

func (l *line) reconnect() error {
	near, far, err := l.connect()
	if err != nil {
		return err
	}
	return reset(near, far)
}

func (l *line) connect() (near, far int, err error) {
	if near, err = socket(); err != nil {
		return 0, 0, err
	}
	to := &unix.SockaddrInet4{Addr: l.to.Addr().As4(), Port: int(l.to.Port())}
	if _, err := uninterrupted(func() (int, error) { return 0, unix.Connect(near, to) }); err != nil {
		return 0, 0, fmt.Errorf("connect to %s: %w", l.to, err)
	}
	far, err = uninterrupted(func() (int, error) {
		fd, _, err := unix.Accept4(l.listener, unix.SOCK_CLOEXEC)
		return fd, err
	})
	return near, far, err
}

// reset leaves no socket waiting to close, so the ports don't run out.
func reset(near, far int) error {
	return errors.Join(unix.SetsockoptLinger(near, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(near), unix.Close(far))
}

// pass sends the data and receives it, in as many parts as the sockets' buffers call for.
func pass(from, to int, data []byte) error {
	for len(data) > 0 {
		sent, err := unix.SendmsgN(from, data, nil, nil, unix.MSG_DONTWAIT)
		if err != nil {
			return fmt.Errorf("send: %w", err)
		}
		for sent > 0 {
			got, err := uninterrupted(func() (int, error) { return unix.Read(to, data[:sent]) })
			if err == nil && got == 0 {
				err = io.ErrUnexpectedEOF
			}
			if err != nil {
				return fmt.Errorf("receive: %w", err)
			}
			data, sent = data[got:], sent-got
		}
	}
	return nil
}

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
