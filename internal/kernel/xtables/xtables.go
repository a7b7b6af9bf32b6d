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
	infoSize, infoStarts, infoPolicies, infoTableSize = 84, 36, 56, 80
	hooks                                             = 5
	entriesHeader                                     = 40
	targetHeader                                      = 32
	verdictDrop, verdictAccept                        = -1, -2
)

// A Table is a copy of one table. The nil Table is one that does not exist.
type Table struct {
	family  cluster.Family
	entries []byte
	// starts and policies are where each hook's first and last entries start, or -1.
	starts, policies [hooks]int
}

// Exists reports whether the table is in use.
func Exists(f cluster.Family, name string) bool {
	names, _ := os.ReadFile(namesFile(f)) // absent without the module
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
	offset := func(at int) int { return int(binary.NativeEndian.Uint32(info[at:])) }
	t := &Table{family: f, entries: buf[entriesHeader:]}
	for hook := range hooks {
		t.starts[hook], t.policies[hook] = -1, -1
		if offset(nameSize)&(1<<hook) != 0 {
			t.starts[hook], t.policies[hook] = offset(infoStarts+4*hook), offset(infoPolicies+4*hook)
		}
	}
	return t, nil
}

// DropsForwarding reports whether the policy of the table's FORWARD chain is DROP.
func (t *Table) DropsForwarding() bool {
	if t == nil {
		return false
	}
	r, ok := t.rule(t.policies[unix.NF_INET_FORWARD])
	return ok && r.verdict == verdictDrop
}

// MayForward reports whether FORWARD leads to a rule that can accept, other than
// by rules that hold only for packets from or to a link that is of no interest.
func (t *Table) MayForward(ignored func(link string) bool) bool {
	if t == nil {
		return false
	}
	seen := map[int]bool{t.policies[unix.NF_INET_FORWARD]: true}
	for starts := []int{t.starts[unix.NF_INET_FORWARD]}; len(starts) > 0; starts = starts[1:] {
		for at := starts[0]; !seen[at]; {
			r, ok := t.rule(at)
			if !ok || r.target == "ERROR" { // which heads the next chain
				break
			}
			seen[at], at = true, r.next
			switch {
			case slices.ContainsFunc(r.links, ignored):
			case r.target == "NFQUEUE", r.target == "" && r.verdict == verdictAccept:
				return true
			case r.target == "" && r.verdict >= 0:
				starts = append(starts, r.verdict)
			}
		}
	}
	return false
}

// A rule is an entry. Without a target it has a verdict, which unless negative is the place to jump to.
type rule struct {
	// links are those that it asks a packet to arrive or leave by.
	links         []string
	target        string
	verdict, next int
	// head is all that comes before the target.
	head, targetInfo []byte
	revision         int
}

func (t *Table) rule(at int) (r rule, ok bool) {
	// Places in struct ipt_entry and ip6t_entry.
	links, inverted, offsets := cluster.Pick(t.family, 16, 64), cluster.Pick(t.family, 83, 132), cluster.Pick(t.family, 88, 140)
	if at < 0 || at+offsets+4 > len(t.entries) {
		return r, false
	}
	entry := t.entries[at:]
	target, size := int(binary.NativeEndian.Uint16(entry[offsets:])), int(binary.NativeEndian.Uint16(entry[offsets+2:]))
	if size > len(entry) || target < offsets || target+targetHeader > size {
		return r, false
	}
	r.target, r.next = unix.ByteSliceToString(entry[target+2:target+targetHeader]), at+size
	r.head, r.revision, r.targetInfo = entry[:target], int(entry[target+targetHeader-1]), entry[target+targetHeader:size]
	if len(r.targetInfo) >= 4 {
		r.verdict = int(int32(binary.NativeEndian.Uint32(r.targetInfo)))
	}
	for i := range 2 {
		if name := unix.ByteSliceToString(entry[links+i*unix.IFNAMSIZ:][:unix.IFNAMSIZ]); name != "" && entry[inverted]&(1<<i) == 0 {
			r.links = append(r.links, name)
		}
	}
	return r, true
}

// Mentions reports whether the text is in the name of a chain or link, or in a comment.
func (t *Table) Mentions(text string) bool {
	return t != nil && bytes.Contains(t.entries, []byte(text))
}
