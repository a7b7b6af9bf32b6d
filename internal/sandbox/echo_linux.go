package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// patience is how long an answer that should come may take on a busy machine.
	patience = 5 * time.Second
	// silence is how long no answer must come for a path to count as closed.
	silence = 400 * time.Millisecond

	endOfMessage = '?'
)

// Echo serves TCP and UDP on the port, on every address of both families, until
// the test ends. It answers each message with the source that it came from.
func (h *Host) Echo(port uint16) {
	h.tb.Helper()
	for _, version := range []string{"4", "6"} {
		var config net.ListenConfig
		address := ":" + strconv.Itoa(int(port))
		h.Must(func() error {
			listener, err := config.Listen(context.Background(), "tcp"+version, address)
			if err != nil {
				return err
			}
			h.tb.Cleanup(func() { _ = listener.Close() })
			go echoTCP(listener)
			return nil
		})
		h.Must(func() error {
			socket, err := net.ListenUDP("udp"+version, &net.UDPAddr{Port: int(port)})
			if err != nil {
				return err
			}
			h.tb.Cleanup(func() { _ = socket.Close() })
			if err := reportDestinations(socket, version == "6"); err != nil {
				return err
			}
			go echoUDP(socket)
			return nil
		})
	}
}

func echoTCP(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for messages := bufio.NewReader(conn); ; {
				if _, err := messages.ReadBytes(endOfMessage); err != nil {
					return
				}
				_, _ = conn.Write([]byte(conn.RemoteAddr().String())) // the next read fails too
			}
		}()
	}
}

// reportDestinations lets an answer leave from the address that was asked, on a host with several.
func reportDestinations(socket *net.UDPConn, ipv6 bool) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	level, option := unix.IPPROTO_IP, unix.IP_PKTINFO
	if ipv6 {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	}
	var refused error
	err = raw.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), level, option, 1) })
	return errors.Join(err, refused)
}

func echoUDP(socket *net.UDPConn) {
	message, control := make([]byte, 1), make([]byte, 128)
	for {
		_, n, _, from, err := socket.ReadMsgUDPAddrPort(message, control)
		if err != nil {
			return
		}
		// Clear the interface index, so that the answer is routed like any other.
		if info := control[unix.CmsgLen(0):n]; from.Addr().Is4() {
			clear(info[:4])
		} else {
			clear(info[16:20])
		}
		_, _, _ = socket.WriteMsgUDPAddrPort([]byte(from.String()), control[:n], from) // the client reports a loss
	}
}

// A Conn is an open connection to an [Host.Echo] server.
type Conn struct {
	net.Conn
	limit time.Duration
}

// Dial connects from the host by "tcp" or "udp". The connection closes when the test ends.
func (h *Host) Dial(network string, to netip.AddrPort) (*Conn, error) {
	return h.dial(network, to, patience)
}

func (h *Host) dial(network string, to netip.AddrPort, limit time.Duration) (*Conn, error) {
	conn := &Conn{limit: limit}
	err := h.Do(func() (err error) {
		dialer := net.Dialer{Timeout: limit}
		conn.Conn, err = dialer.DialContext(context.Background(), network, to.String())
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.Name(), err)
	}
	h.tb.Cleanup(func() { _ = conn.Close() })
	return conn, nil
}

// Seen sends one message and returns the source address that the server saw.
func (c *Conn) Seen() (netip.Addr, error) { return c.SeenAfter(0) }

// SeenAfter is [Conn.Seen] with a message that is longer by so many bytes.
func (c *Conn) SeenAfter(padding int) (netip.Addr, error) {
	if err := c.SetDeadline(time.Now().Add(c.limit)); err != nil {
		return netip.Addr{}, err
	}
	if _, err := c.Write(append(make([]byte, padding), endOfMessage)); err != nil {
		return netip.Addr{}, err
	}
	answer := make([]byte, 128)
	n, err := c.Read(answer)
	if err != nil {
		return netip.Addr{}, err
	}
	source, err := netip.ParseAddrPort(string(answer[:n]))
	return source.Addr(), err
}

// Cut reports whether a message goes unanswered. It gives up far sooner than [Conn.Seen].
func (c *Conn) Cut() bool {
	_, err := (&Conn{c.Conn, silence}).Seen()
	return err != nil
}

// Probe makes one exchange with an [Host.Echo] server, and returns the source address that it saw.
func (h *Host) Probe(network string, to netip.AddrPort) (netip.Addr, error) {
	return h.probe(network, to, patience)
}

// Blocked reports whether a probe goes unanswered. It gives up far sooner than [Host.Probe].
func (h *Host) Blocked(network string, to netip.AddrPort) bool {
	_, err := h.probe(network, to, silence)
	return err != nil
}

func (h *Host) probe(network string, to netip.AddrPort, limit time.Duration) (netip.Addr, error) {
	conn, err := h.dial(network, to, limit)
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	return conn.Seen()
}

// Over talks to an [Host.Echo] server over a connection that is already open.
func Over(conn net.Conn) *Conn { return &Conn{conn, patience} }
