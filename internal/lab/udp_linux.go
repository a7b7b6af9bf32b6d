package lab

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// answerDatagrams is [answerProbes] for UDP.
func answerDatagrams(ns *namespace.Net, as fleet.Host, port uint16) error {
	var c *socket.Conn
	err := ns.Do(func() (err error) {
		c, err = socket.Socket(unix.AF_INET6, unix.SOCK_DGRAM, 0, "listener", nil)
		return err
	})
	if err != nil {
		return err
	}
	err = errors.Join(c.SetsockoptInt(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0), c.SetsockoptInt(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1),
		c.SetsockoptInt(unix.SOL_IP, unix.IP_FREEBIND, 1), c.Bind(&unix.SockaddrInet6{Port: int(port)}))
	if err != nil {
		return errors.Join(err, c.Close())
	}
	go func() { // until the lab's process ends
		ctx, data, control := context.Background(), make([]byte, 1), make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
		for {
			_, _, _, from, err := c.Recvmsg(ctx, data, control, 0)
			caller, ok := from.(*unix.SockaddrInet6)
			if err != nil || !ok {
				return
			}
			// The answer must come from the address that was called, by whichever link is routed.
			called := unix.Inet6Pktinfo{Addr: [16]byte(control[unix.CmsgLen(0):])}
			answer, _ := json.Marshal(echo{identity(as), netip.AddrFrom16(caller.Addr).Unmap()}) // it holds only text
			_, _ = c.Sendmsg(ctx, answer, unix.PktInfo6(&called), from, 0)                       // the prober sees a failure as a drop
		}
	}()
	return nil
}

// ask sends a datagram on a connected socket until one comes back, as TCP would repeat its first packet.
func ask(ctx context.Context, sock *socket.Conn, answer *echo) bool {
	const pause = 500 * time.Millisecond
	data := make([]byte, 1024)
	for ctx.Err() == nil {
		if _, err := sock.WriteContext(ctx, data[:1]); err != nil {
			return false
		}
		wait, cancel := context.WithTimeout(ctx, pause)
		n, err := sock.ReadContext(wait, data)
		refused := wait.Err() == nil
		cancel()
		if err == nil || refused {
			return err == nil && json.Unmarshal(data[:n], answer) == nil
		}
	}
	return false
}
