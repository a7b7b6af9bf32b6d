//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// guestAgentProtocol marks the routes of Google's guest agent, unless it is configured otherwise.
const guestAgentProtocol = 66

// Swallowed fails if the node takes addresses that its cloud gave it for pods as its own. The
// kernel looks in the local table first, so such a pod gets no packet, whatever is routed to it.
func (k *Kernel) Swallowed(network *plan.Network) error {
	if network.Addresses.Cloud() == "" {
		return nil
	}
	local, err := k.route.Routes(netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	if err != nil {
		return err
	}
	local = slices.DeleteFunc(local, func(r netlink.Route) bool { return !holdsPods(network, prefixOf(r.Dst)) })
	if len(local) == 0 {
		return nil
	}
	first := local[0]
	to, link := prefixOf(first.Dst), fmt.Sprint("if", first.LinkIndex)
	if links, err := k.route.Links(); err == nil {
		if i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Index == first.LinkIndex }); i >= 0 {
			link = links[i].Attrs().Name
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "the local route %s on %s", to, link)
	if len(local) > 1 {
		fmt.Fprintf(&text, ", like %d more,", len(local)-1)
	}
	text.WriteString(" swallows addresses that are for pods: the node keeps their packets for itself\n\t")
	switch {
	case network.Addresses == cluster.AWSENI:
		text.WriteString("keep the system from putting an ENI's secondary addresses on its link, as policy-routes@ does on Amazon Linux; then remove them")
	case first.Protocol == unix.RTPROT_KERNEL:
		fmt.Fprintf(&text, "take that address off %s", link)
	default:
		text.WriteString(map[bool]string{true: "Google's guest agent made it", false: "if Google's guest agent made it"}[first.Protocol == guestAgentProtocol])
		fmt.Fprintf(&text, ": set ip_aliases = false under [IpForwarding] in /etc/default/instance_configs.cfg, restart google-guest-agent, and run: ip route del local %s dev %s table local", to, link)
	}
	return errors.New(text.String())
}

// holdsPods reports whether a range has an address that a pod may get. A block's base and gateway are the node's.
func holdsPods(network *plan.Network, p netip.Prefix) bool {
	stack := network.Stack(cluster.FamilyOf(p.Addr()))
	return p.IsValid() && stack != nil && !stack.EgressOnly && slices.ContainsFunc(stack.Blocks, func(b plan.Block) bool {
		first, last := b.Usable()
		return p.Contains(first) || p.Addr().Compare(first) >= 0 && p.Addr().Compare(last) <= 0
	})
}
