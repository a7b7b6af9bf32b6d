//go:build linux

package xtables

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
)

func namesFile(f cluster.Family) string {
	return "/proc/thread-self/net/" + cluster.Pick(f, "ip", "ip6") + "_tables_names"
}

// Inspect reads all the tables that are in use.
func Inspect() (tables []*netfilter.Table, _ error) {
	for _, f := range cluster.Families() {
		names, err := os.ReadFile(namesFile(f))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, name := range slices.Sorted(strings.FieldsSeq(string(names))) {
			if t, err := Read(f, name); err != nil {
				return nil, err
			} else if t != nil {
				tables = append(tables, t.model(name))
			}
		}
	}
	return tables, nil
}

var hookNames = [hooks]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}

// model splits the entries into chains. Each ends with its policy, or with a return that no one wrote.
func (t *Table) model(name string) *netfilter.Table {
	table := &netfilter.Table{Family: t.family, Name: name, Legacy: true}
	starts, jumps := map[int]string{}, map[*netfilter.Rule]int{}
	chain := &netfilter.Chain{}
	for at := 0; ; {
		e, ok := t.rule(at)
		if !ok {
			break
		}
		if hook := slices.Index(t.starts[:], at); hook >= 0 {
			const srcNAT = 100
			base := &netfilter.Base{Hook: netfilter.Hook(hook), NAT: name == "nat", Priority: map[string]int{"nat": srcNAT}[name]}
			chain = &netfilter.Chain{Table: table, Name: hookNames[hook], Base: base}
			table.Chains = append(table.Chains, chain)
		}
		switch {
		case e.target == "ERROR": // heads a chain of the user's, or ends the table
			chain = &netfilter.Chain{Table: table, Name: unix.ByteSliceToString(e.targetInfo)}
			if starts[e.next] = chain.Name; e.next < len(t.entries) {
				table.Chains = append(table.Chains, chain)
			}
		case chain.Base != nil && at == t.policies[chain.Base.Hook]:
			chain.Base.Drops = e.verdict == verdictDrop
		default:
			r := &netfilter.Rule{Chain: chain, Number: len(chain.Rules) + 1}
			if t.decode(r, e); e.target == "" && e.verdict >= 0 {
				jumps[r] = e.verdict
			}
			chain.Rules = append(chain.Rules, r)
		}
		at = e.next
	}
	for r, to := range jumps {
		if r.Target = starts[to]; r.Target == "" {
			r.Verdict = netfilter.Continue // it has no target, and leads to the next rule
		}
	}
	return table
}

// decode reads struct ipt_ip or ip6t_ip6, the matches after it, and the target.
func (t *Table) decode(r *netfilter.Rule, e rule) {
	const (
		notIn, notOut, notSource, notDest, notProtocol = 1, 2, 8, 16, 64
		verdictQueue, verdictReturn                    = -4, -5
	)
	f, head := t.family, e.head
	size := cluster.Pick(f, 4, 16)
	links := 4 * size
	protocol := binary.NativeEndian.Uint16(head[links+4*unix.IFNAMSIZ:])
	flags, inverted := head[cluster.Pick(f, 82, 131)], head[cluster.Pick(f, 83, 132)]
	for i, field := range []netfilter.Field{netfilter.InLink, netfilter.OutLink} {
		name, mask := head[links+i*unix.IFNAMSIZ:], head[links+(i+2)*unix.IFNAMSIZ:][:unix.IFNAMSIZ]
		if n := bytes.Count(mask, []byte{0xff}); n > 0 {
			r.Matches = append(r.Matches, netfilter.Match{Field: field, Spans: netfilter.Just(name[:n]), Not: inverted&[]byte{notIn, notOut}[i] != 0})
		}
	}
	for i, field := range []netfilter.Field{netfilter.Source, netfilter.Dest} {
		if addr, mask := head[i*size:][:size], head[(i+2)*size:][:size]; bytes.Count(mask, []byte{0}) < size {
			r.Matches = append(r.Matches, netfilter.Match{Field: field, Mask: mask, Spans: netfilter.Just(addr), Not: inverted&[]byte{notSource, notDest}[i] != 0})
		}
	}
	if protocol != 0 {
		r.Matches = append(r.Matches, netfilter.Match{Field: netfilter.Protocol, Spans: netfilter.Just([]byte{byte(protocol)}), Not: inverted&notProtocol != 0})
	}
	if fragments := f == cluster.IPv4 && flags&1 != 0; fragments {
		r.Matches = append(r.Matches, netfilter.Unknown("fragment"))
	}
	for rest := head[min(len(head), cluster.Pick(f, 112, 168)):]; len(rest) >= targetHeader; {
		n := int(binary.NativeEndian.Uint16(rest))
		if n < targetHeader || n > len(rest) {
			break
		}
		r.AddExtension(unix.ByteSliceToString(rest[2:targetHeader-1]), int(rest[targetHeader-1]), rest[targetHeader:n])
		rest = rest[n:]
	}
	switch {
	case e.target != "":
		r.SetTarget(e.target, e.revision, e.targetInfo)
	case e.verdict < 0:
		r.Verdict = map[int]netfilter.Verdict{
			verdictDrop: netfilter.Drop, verdictAccept: netfilter.Accept, verdictQueue: netfilter.Queue, verdictReturn: netfilter.Return,
		}[e.verdict]
	case flags&cluster.Pick[byte](f, 2, 4) != 0:
		r.Verdict = netfilter.Goto
	default:
		r.Verdict = netfilter.Jump
	}
}
