//go:build linux

// Package datapath makes the kernel match a node's plans, and wires pods to it.
// It keeps no state and takes no lock: package host does both.
//
// Everything it makes can be told from other programs' by name or number, so
// it works by differences and removes whatever of its own no plan asks for.
package datapath

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// What is ours in the kernel carries one of these.
const (
	TableName     = "plumbline"
	RouteProtocol = 112
	vethPrefix    = "plv"
	bridgePrefix  = "plb"
	portPrefix    = "pld" // the drop-in's veths
)

// linkLocalGateway is the node's link-local address on every pod link. Without
// one it could not ask for a pod's MAC address on behalf of a forwarded packet.
var linkLocalGateway = netip.MustParsePrefix("fe80::1/64")

// VethName names the node's end of an attachment's veth pair.
func VethName(attachment ...string) string { return hashedName(vethPrefix, attachment...) }

// BridgeName names a network's bridge.
func BridgeName(network string) string { return hashedName(bridgePrefix, network) }

func hashedName(prefix string, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%s%x", prefix, sum[:6])
}

// isHashed reports whether hashedName could have made the name.
func isHashed(prefix, name string) bool {
	digits, ok := strings.CutPrefix(name, prefix)
	return ok && len(digits) == 12 && strings.Trim(digits, "0123456789abcdef") == ""
}

// macFor derives a locally administered address. udev replaces one that the kernel chose at random.
func macFor(seed string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(seed))
	sum[0] = sum[0]&^1 | 2
	return sum[:6]
}

// A Kernel is the network namespace of the thread that opened it. Its methods
// must be called from a thread in that namespace, one at a time.
type Kernel struct {
	route     rtnl.Handle
	netfilter *nfnetlink.Socket
	nft       nft.Conn
}

// Open connects to the calling thread's network namespace.
func Open() (*Kernel, error) {
	route, err := rtnl.Open()
	if err != nil {
		return nil, err
	}
	socket, err := nfnetlink.Open()
	if err != nil {
		route.Close()
		return nil, err
	}
	return &Kernel{route, socket, nft.Conn{Socket: socket}}, nil
}

// Close can wait some 10 ms for nftables, so call it with no lock held.
func (k *Kernel) Close() {
	k.route.Close()
	_ = k.netfilter.Close() // every request has had its answer
}

// Fingerprint identifies both the rules that the plans call for and those that
// the kernel holds. While it is what it was after [Kernel.Apply], the rules are in place.
func (k *Kernel) Fingerprint(plans []*plan.Node) (string, error) {
	wanted := tables(plans, nil)
	stamp, err := k.nft.Stamp(wanted...)
	if err != nil {
		return "", err
	}
	open, err := k.FirewallInStep(plans)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	if !open {
		sum.Write([]byte(rand.Text())) // so that no stored fingerprint vouches for it
	}
	for _, t := range wanted {
		sum.Write([]byte(t.String()))
	}
	return fmt.Sprintf("%x-%s", sum.Sum(nil)[:16], stamp), nil
}

// Stamp changes when our rules in the kernel do, or a host firewall's forward chains. It needs no plan.
func (k *Kernel) Stamp() (string, error) {
	ours, err := k.nft.Stamp(tables(nil, nil)...)
	if err != nil {
		return "", err
	}
	chains, err := k.forwardChains()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	for _, chain := range chains {
		rules, err := k.nft.Rules(chain.Place)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(sum, chain.Place, chain.Drops)
		for _, r := range rules {
			fmt.Fprintln(sum, r.Comment, r.RefusesAll)
		}
	}
	return fmt.Sprintf("%x-%s", sum.Sum(nil)[:16], ours), nil
}

// Covered returns a subnet of the node's own that one of the network's blocks overlaps, and its link.
func (k *Kernel) Covered(network *plan.Network) (subnet netip.Prefix, link string, err error) {
	addresses, err := k.route.Addresses(nil)
	if err != nil {
		return subnet, "", err
	}
	for _, a := range addresses {
		subnet = prefixOf(a.IPNet).Masked()
		stack := network.Stack(cluster.FamilyOf(subnet.Addr()))
		if stack == nil || stack.EgressOnly || !slices.ContainsFunc(stack.Blocks, func(b plan.Block) bool { return b.Prefix.Overlaps(subnet) }) {
			continue
		}
		holder, err := k.route.LinkByIndex(a.LinkIndex)
		if err != nil {
			continue // it went with its pod
		}
		if link = holder.Attrs().Name; !isHashed(vethPrefix, link) && !isHashed(bridgePrefix, link) && link != plan.TunnelLink {
			return subnet, link, nil
		}
	}
	return netip.Prefix{}, "", nil
}

// DefaultMTU returns the MTU of the link that holds the default route, or 1500.
func (k *Kernel) DefaultMTU() int {
	// Asking the way to documentation addresses spares a dump of every pod's route.
	for _, far := range []string{"203.0.113.254", "3fff:fff::1"} {
		routes, err := k.route.RouteGet(net.ParseIP(far))
		if err != nil || len(routes) == 0 {
			continue
		}
		if link, err := k.route.LinkByIndex(routes[0].LinkIndex); err == nil {
			return min(link.Attrs().MTU, 65535)
		}
	}
	return 1500
}

func usesFamily(plans []*plan.Node, f cluster.Family) bool {
	for _, p := range plans {
		if p.Network.Stack(f) != nil {
			return true
		}
	}
	return false
}
