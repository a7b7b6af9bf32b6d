//go:build linux

// Package xtables looks at the tables of iptables-legacy, which nftables cannot
// reach. It only reads, and in the calling thread's network namespace.
package xtables

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// From linux/netfilter_ipv4/ip_tables.h. IPv6 has the same, but for the size of an entry.
const (
	getInfo, getEntries = 64, 65
	nameSize            = 32
	// struct ipt_getinfo: the name, valid hooks, five entry points, five policies, a count and a size.
	infoSize, infoForwardPolicy, infoTableSize = 84, 64, 80
	entriesHeader                              = 40
	targetHeader                               = 32
	verdictDrop                                = -1
)

// A Table is a copy of one table. The nil Table is one that does not exist.
type Table struct {
	family  cluster.Family
	entries []byte
	policy  int // where FORWARD's last entry starts
}

// Exists reports whether the table is in use.
func Exists(f cluster.Family, name string) bool {
	names, _ := os.ReadFile("/proc/thread-self/net/" + cluster.Pick(f, "ip", "ip6") + "_tables_names") // absent without the module
	return slices.Contains(strings.Fields(string(names)), name)
}

// Read returns the table, or nil if there is none.
func Read(f cluster.Family, name string) (*Table, error) {
	if !Exists(f, name) { // asking the kernel for it would make it
		return nil, nil
	}
	fd, err := unix.Socket(cluster.Pick(f, unix.AF_INET, unix.AF_INET6), unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil, fmt.Errorf("read legacy table %s: %w", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	get := func(option uintptr, buf []byte) error {
		copy(buf[:nameSize-1], name)
		size, level := uint32(len(buf)), cluster.Pick[uintptr](f, unix.SOL_IP, unix.SOL_IPV6)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), level, option, uintptr(unsafe.Pointer(&buf[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return fmt.Errorf("read legacy table %s: %w", name, errno)
		}
		return nil
	}
	info := make([]byte, infoSize)
	if err := get(getInfo, info); err != nil {
		return nil, err
	}
	buf := make([]byte, entriesHeader+binary.NativeEndian.Uint32(info[infoTableSize:]))
	copy(buf[nameSize:], info[infoTableSize:])
	if err := get(getEntries, buf); err != nil {
		return nil, err
	}
	return &Table{f, buf[entriesHeader:], int(binary.NativeEndian.Uint32(info[infoForwardPolicy:]))}, nil
}

// DropsForwarding reports whether the policy of the table's FORWARD chain is DROP.
func (t *Table) DropsForwarding() bool {
	if t == nil {
		return false
	}
	const entry4, entry6 = 112, 168
	at := t.policy + cluster.Pick(t.family, entry4, entry6) + targetHeader
	return at+4 <= len(t.entries) && int32(binary.NativeEndian.Uint32(t.entries[at:])) == verdictDrop
}

// Mentions reports whether the text is in the name of a chain or link, or in a comment.
func (t *Table) Mentions(text string) bool {
	return t != nil && bytes.Contains(t.entries, []byte(text))
}
