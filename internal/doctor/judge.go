//go:build linux

package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// An exam is one judging of the facts.
type exam struct {
	*facts
	nets     []*podNet
	findings []check.Finding
	// suspects are the faults that a pod which is starting or ending could explain, and earlier those of the look before.
	suspects, earlier map[string]bool
}

// judge returns the findings. Of the faults that may be passing, those has only the ones that were suspects earlier.
func judge(f *facts, earlier map[string]bool) (findings []check.Finding, suspects map[string]bool) {
	e := &exam{facts: f, findings: []check.Finding{}, suspects: map[string]bool{}, earlier: earlier}
	e.nets = f.podNets()
	for _, step := range []func(){
		e.features, e.forwarding, e.firewall, e.reversePath, e.hairpin, e.bridgeNetfilter, e.masqueradeLinks, e.overrides, e.mtu, e.coveredRanges,
		e.cniFiles, e.plugins, e.kubelet, e.staleLeases, e.stalePortMaps, e.pools, e.conntrack, e.kernelDrift, e.specDrift, e.unread,
	} {
		step()
	}
	return e.findings, e.suspects
}

// persists notes a suspect, and reports whether it was one before.
func (e *exam) persists(words ...any) bool {
	key := fmt.Sprintln(words...)
	e.suspects[key] = true
	return e.earlier[key]
}

// report adds a finding with its kind's remedy, which the caller may make more exact. The same one is added once.
func (e *exam) report(id check.ID, severity check.Severity, pos cluster.Pos, format string, args ...any) *check.Finding {
	kind, _ := check.Describe(string(id)) // every id has its kind
	f := check.Finding{ID: id, Severity: severity, Position: pos, Message: fmt.Sprintf(format, args...), Remedy: kind.Remedy, Fixes: []check.Fix{}}
	if slices.ContainsFunc(e.findings, func(other check.Finding) bool { return other.ID == id && other.Message == f.Message }) {
		return &f
	}
	e.findings = append(e.findings, f)
	return &e.findings[len(e.findings)-1]
}

func (e *exam) has(id check.ID, pos cluster.Pos) bool {
	return slices.ContainsFunc(e.findings, func(f check.Finding) bool { return f.ID == id && f.Position == pos })
}

func (e *exam) failedToRead(what string) bool {
	return slices.ContainsFunc(e.gaps, func(g gap) bool { return g.what == what })
}

func (e *exam) unread() {
	for _, g := range e.gaps {
		text, remedy, _ := strings.Cut(g.err.Error(), "\n\t")
		f := e.report(check.NotInspected, check.Warning, onNode(""), "could not inspect %s: %s", g.what, text)
		if errors.Is(g.err, fs.ErrPermission) {
			f.Remedy = "run doctor as root, or with CAP_NET_ADMIN and CAP_NET_RAW and leave to read the node's files"
		} else if remedy != "" {
			f.Remedy = remedy
		}
	}
}

// A position names the culprit: a file, or after "node:" something in the kernel.

func inFile(path string) cluster.Pos { return cluster.Pos{File: path} }

func onNode(what string) cluster.Pos { return inFile(strings.TrimSuffix("node:"+what, ":")) }

func atSysctl(key sysctl.Key) cluster.Pos { return inFile("/proc/sys/" + string(key)) }

func atLink(l *link) cluster.Pos { return onNode("link/" + l.Name) }

func atChain(c *netfilter.Chain) cluster.Pos {
	kind := "nftables/"
	if c.Table.Legacy {
		kind = "iptables-legacy/"
	}
	return onNode(kind + strings.Replace(c.Path(), " ", "/", 2))
}

// dotted is the key as the sysctl program takes it.
func dotted(key sysctl.Key) string {
	return strings.NewReplacer("/", ".", ".", "/").Replace(string(key))
}

func errorIf(certain bool) check.Severity {
	if certain {
		return check.Error
	}
	return check.Warning
}

// some names the first few.
func some(names []string) string { return spelling.Abridge(names, 5) }
