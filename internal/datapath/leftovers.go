//go:build linux

package datapath

import (
	"crypto/sha512"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/conntrack"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

// Leftovers are the rules that the reference plugins may have made for one attachment.
type Leftovers struct {
	Network, Container, Interface string
	// Masquerade and Ports select the rules of bridge and of portmap.
	Masquerade, Ports bool
	// Accepted selects those of firewall, which are known only by the pod's addresses.
	Accepted []netip.Addr
}

func referenceHash(prefix, text string, length int) string {
	return fmt.Sprintf("%s%x", prefix, sha512.Sum512([]byte(text)))[:length]
}

// chains maps each of the attachment's own NAT chains to the one that jumps to it.
func (l Leftovers) chains() map[string]string {
	const length = 28
	out := map[string]string{}
	if l.Masquerade {
		out[referenceHash("CNI-", l.Network+l.Container, length)] = "POSTROUTING"
	}
	if l.Ports {
		out[referenceHash("CNI-DN-", l.Network+l.Container, length)] = "CNI-HOSTPORT-DNAT"
	}
	return out
}

// Clear removes the rules, whichever backend made them, and reports whether there were any.
func (k *Kernel) Clear(l Leftovers) (found bool, err error) {
	err = k.nft.Edit(func(e *nft.Edits) error {
		err := k.gatherLeftovers(l, e)
		found = !e.IsEmpty()
		return err
	})
	if err != nil {
		return found, fmt.Errorf("clear the reference plugins' rules: %w", err)
	}
	return found, nil
}

func (k *Kernel) gatherLeftovers(l Leftovers, e *nft.Edits) (failure error) {
	remove := func(from nft.Place, stale func(nft.FoundRule) bool) {
		rules, err := k.nft.Rules(from)
		if err != nil {
			failure = err
		}
		for _, r := range rules {
			if stale(r) {
				e.Remove(from, r)
			}
		}
	}
	for _, f := range cluster.Families() {
		for name, from := range l.chains() {
			own := iptablesChain(f, "nat", name)
			if chain, err := k.nft.Chain(own); err != nil {
				return err
			} else if chain != nil {
				remove(iptablesChain(f, "nat", from), func(r nft.FoundRule) bool { return r.Jump == name })
				e.RemoveChain(own)
			}
		}
		if f.Addr(l.Accepted).IsValid() {
			remove(iptablesChain(f, filterTable, "CNI-FORWARD"), func(r nft.FoundRule) bool {
				return r.Accepts && slices.ContainsFunc(l.Accepted, func(a netip.Addr) bool { return r.Compares(nft.Addr(a)) })
			})
		}
		for _, chain := range []string{"hostports", "hostip_hostports", "masquerading"} {
			if l.Ports {
				remove(iptablesChain(f, "cni_hostport", chain), func(r nft.FoundRule) bool { return r.Comment == l.Container })
			}
		}
	}
	if l.Masquerade {
		const length = 16
		mark := referenceHash("", l.Network, length) + "-" + referenceHash("", l.Interface+":"+l.Container, length)
		remove(nft.Place{Family: nft.Inet, Table: "cni_plugins_masquerade", Chain: "masq_checks"},
			func(r nft.FoundRule) bool { return strings.HasPrefix(r.Comment, mark) })
	}
	return failure
}

// ForgetFlowsOf ends the UDP flows from and to the addresses.
func (k *Kernel) ForgetFlowsOf(addresses []netip.Addr) error {
	return k.forget(addresses, conntrack.UDP)
}

// ForgetAllFlowsOf ends those of every protocol.
func (k *Kernel) ForgetAllFlowsOf(addresses []netip.Addr) error {
	return k.forget(addresses, conntrack.AllProtocols)
}

func (k *Kernel) forget(addresses []netip.Addr, scope conntrack.Scope) error {
	for _, a := range addresses {
		if err := conntrack.ForgetAddress(k.netfilter, a, scope); err != nil {
			return err
		}
	}
	return nil
}

// Unreachable has a sentence for the rules that are in iptables-legacy, with the command that removes them.
func (l Leftovers) Unreachable() (reports []string) {
	for _, f := range cluster.Families() {
		var marks []string
		nat, filter := legacyTable(f, "nat"), legacyTable(f, filterTable)
		for name := range l.chains() {
			if nat.Mentions(name) {
				marks = append(marks, name)
			}
		}
		for _, a := range l.Accepted {
			if cluster.FamilyOf(a) == f && filter.Mentions("CNI-FORWARD") && filter.Mentions(string(a.AsSlice())) {
				marks = append(marks, fmt.Sprintf("CNI-FORWARD -. %s/", a))
			}
		}
		if slices.Sort(marks); len(marks) > 0 {
			reports = append(reports, fmt.Sprintf("container %s leaves rules in %[2]s, which Plumbline cannot reach; remove them with: %[2]s-save | grep -vE '%s' | %[2]s-restore",
				l.Container, legacyProgram(f), strings.Join(marks, "|")))
		}
	}
	return reports
}

// LegacyReferenceRules names the variants of iptables-legacy that hold rules of the reference plugins.
func LegacyReferenceRules() (programs []string) {
	for _, f := range cluster.Families() {
		if legacyTable(f, "nat").Mentions("CNI-") || legacyTable(f, filterTable).Mentions("CNI-") {
			programs = append(programs, legacyProgram(f))
		}
	}
	return programs
}
