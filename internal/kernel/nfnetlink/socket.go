//go:build linux

// Package nfnetlink is a netfilter netlink socket, shared by nftables and conntrack.
//
// Closing any such socket waits for the kernel to free what nftables has
// deleted, some 10 ms. So a program opens one, and closes it outside its own locks.
package nfnetlink

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Message is one request.
type Message struct {
	Subsystem, Type uint8
	Flags           uint16
	Family          uint8
	Attrs           Attrs
	// About names the request in an error.
	About string
}

// A Socket belongs to the network namespace of the thread that opened it.
// It is not safe for concurrent use.
type Socket struct {
	fd  int
	seq uint32
	buf []byte
}

// Open opens a socket in the calling thread's network namespace.
func Open() (*Socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	// An error need not quote its request, which may be larger than our buffer.
	if err := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1); err != nil {
		return nil, errors.Join(fmt.Errorf("set up a netfilter socket: %w", err), unix.Close(fd))
	}
	const largestReply = 32 << 10
	return &Socket{fd: fd, buf: make([]byte, largestReply)}, nil
}

// Close closes the socket.
func (s *Socket) Close() error { return unix.Close(s.fd) }

// Do sends one request and passes the attributes of each reply to each, which
// may be nil. They are valid only during that call.
func (s *Socket) Do(m Message, each func(Attrs)) error {
	if err := s.send(s.encode(nil, m, 0)); err != nil {
		return fmt.Errorf("%s: %w", m.About, err)
	}
	if _, err := s.drain(each); err != nil {
		return fmt.Errorf("%s: %w", m.About, err)
	}
	return nil
}

// Commit sends nftables requests as one transaction: all take effect, or none.
func (s *Socket) Commit(batch []Message) error {
	if len(batch) == 0 {
		return nil
	}
	data := s.encode(nil, Message{Type: unix.NFNL_MSG_BATCH_BEGIN}, unix.NFNL_SUBSYS_NFTABLES)
	first := s.seq + 1
	for _, m := range batch {
		data = s.encode(data, m, 0)
	}
	data = s.encode(data, Message{Type: unix.NFNL_MSG_BATCH_END}, unix.NFNL_SUBSYS_NFTABLES)
	if err := s.send(data); err != nil {
		return fmt.Errorf("send an nftables transaction: %w", err)
	}
	seq, err := s.drain(nil)
	if err == nil {
		return nil
	}
	if i := seq - first; i < uint32(len(batch)) {
		return fmt.Errorf("%s: %w", batch[i].About, err)
	}
	return fmt.Errorf("commit an nftables transaction: %w", err)
}

func (s *Socket) encode(data []byte, m Message, resource uint16) []byte {
	const header = unix.NLMSG_HDRLEN + 4
	// Conntrack ignores the family of a flush in version 0. Nothing else reads the version.
	const version = 1
	s.seq++
	data = binary.NativeEndian.AppendUint32(data, uint32(header+len(m.Attrs)))
	data = binary.NativeEndian.AppendUint16(data, uint16(m.Subsystem)<<8|uint16(m.Type))
	data = binary.NativeEndian.AppendUint16(data, unix.NLM_F_REQUEST|m.Flags)
	data = binary.NativeEndian.AppendUint32(data, s.seq)
	data = binary.NativeEndian.AppendUint32(data, 0)
	data = binary.BigEndian.AppendUint16(append(data, m.Family, version), resource)
	return append(data, m.Attrs...)
}

func (s *Socket) send(data []byte) error {
	const fitsAnyBuffer = 64 << 10
	if len(data) > fitsAnyBuffer {
		// In a user namespace the limit cannot be forced, only raised to wmem_max.
		if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(data)) != nil {
			if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, len(data)); err != nil {
				return err
			}
		}
	}
	return unix.Sendto(s.fd, data, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

// drain reads all replies and returns the first error with its request's number.
// The kernel answers while we send, and continues a dump while we read, so an
// empty socket means the end and success needs no acknowledgement.
func (s *Socket) drain(each func(Attrs)) (seq uint32, failure error) {
	overrun := false
	for {
		n, _, err := unix.Recvfrom(s.fd, s.buf, unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			if failure == nil && overrun {
				failure = unix.ENOBUFS
			}
			return seq, failure
		case errors.Is(err, unix.ENOBUFS):
			overrun = true // the first errors are still queued
			continue
		case err != nil:
			return 0, err
		}
		replies, err := syscall.ParseNetlinkMessage(s.buf[:n])
		if err != nil {
			return 0, err
		}
		for _, r := range slices.DeleteFunc(replies, func(r syscall.NetlinkMessage) bool { return len(r.Data) < 4 }) {
			if r.Header.Type == unix.NLMSG_ERROR || r.Header.Type == unix.NLMSG_DONE {
				if code := int32(binary.NativeEndian.Uint32(r.Data)); code < 0 && failure == nil {
					seq, failure = r.Header.Seq, unix.Errno(-code)
				}
				continue
			}
			if r.Header.Flags&unix.NLM_F_DUMP_INTR != 0 && failure == nil {
				failure = ErrInterrupted
			}
			if each != nil {
				each(r.Data[4:])
			}
		}
	}
}

// ErrInterrupted means that what was being listed changed meanwhile, so the list may be partial.
var ErrInterrupted = errors.New("the kernel's list changed while it was read")
