package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// observe reads the capabilities back and posts them. It is told why the node could
// not be repaired, if so, and returns what it mended of the pods' links.
func (l *loop) observe(ctx context.Context, broken error) (mended []string) {
	var found host.Status
	if !errors.Is(broken, host.ErrBusy) { // or it would wait for the lock all over again
		var err error
		found, err = host.Inspect(l.hostDirs())
		broken = errors.Join(broken, err)
	}
	if broken == nil && len(found.Damaged) > 0 {
		broken = fmt.Errorf("another program has changed %s", strings.Join(found.Damaged, ", "))
		l.rules = "" // so that the next glance starts another pass
	}
	if found.Plan != nil && !l.foreign() {
		if closed := datapath.Shut(found.Plan); len(closed) > 0 {
			broken = errors.Join(broken, errors.New(strings.Join(closed, "\n")))
		}
		if found.Plan.Network.Addresses == cluster.GCPAlias {
			broken = errors.Join(broken, l.kernel.Swallowed(&found.Plan.Network))
		}
		if l.inStep {
			l.settings = hashSettings(found.Plan, l.identity.Pool)
		}
	}
	l.status.outcome(kernelPart, broken)
	l.status.pods.Set(float64(found.Pods))

	c := Capabilities{Hairpin: found.Hairpin, Families: found.Families, Masquerade: found.Masquerade, MTU: found.MTU}
	unenforced := l.observePolicy(ctx, found.Plan)
	c.Policy = found.Plan != nil && found.Plan.Network.Policy && unenforced == nil && !datapath.TouchesPolicy(found.Damaged)
	unready := cmp.Or(broken, unenforced)
	switch {
	case l.foreign():
		c = Capabilities{} // and the agent has done all that it is here for
	case unready != nil:
	case found.Plan == nil && l.waiting != "":
		unready = l.waiting
	case found.Plan == nil:
		unready = errors.New("the node has not been set up: the agent's log says why")
	default:
		if unready = cmp.Or(l.Request.Dirs.Installed(), l.unstocked(found.Plan)); unready == nil {
			c.Ready, c.JobHairpin, c.Settings = true, found.Plan.Network.JobHairpin, l.settings
		}
	}
	c.MTU = min(c.MTU, l.carried(found.Plan))
	if labels := c.Labels(); !maps.Equal(labels, l.report.Labels()) {
		var attrs []any
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			attrs = append(attrs, string(key), labels[key])
		}
		l.Log.Info("observed the node", attrs...)
	}
	l.report.Capabilities = c
	if unready == nil {
		l.status.observed(c, "")
	} else {
		l.status.observed(c, cluster.OneLine(unready))
	}
	l.post()
	return found.Mended
}

// carried is the largest packet of a pod's that the primary link carries now. It is below the
// plan's MTU when the link has shrunk, and the spec insists on an MTU that no longer fits.
func (l *loop) carried(p *plan.Node) int {
	const unlimited = 1 << 16
	if p == nil || len(l.identity.Links) == 0 {
		return unlimited
	}
	mtu, err := l.kernel.MTU(l.identity.Links[0].Name)
	if err != nil {
		return 0
	}
	if t := p.Tunnel; t != nil && len(t.Remotes) > 0 && slices.Contains(addressesOf(l.identity.Links[:1]), t.Local) {
		mtu -= t.Kind.Overhead(cluster.FamilyOf(t.Local))
	}
	return mtu
}

// hashSettings hashes how the plan and the CNI file treat pods, without what is one node's own: its blocks, links and members.
func hashSettings(p *plan.Node, pool *cluster.Pool) string {
	network := p.Network
	network.Stacks = slices.Clone(network.Stacks)
	for i := range network.Stacks {
		stack := &network.Stacks[i]
		anyBlock := netip.MustParsePrefix(cluster.Pick(stack.Family, "192.0.2.0/24", "2001:db8::/64"))
		stack.Blocks, stack.NAT = []plan.Block{plan.BlockOf(anyBlock)}, stack.NAT[1:] // the first decision is for the node's own blocks
		// Less the node's own address.
		stack.Pinned = slices.DeleteFunc(slices.Clone(stack.Pinned), netip.Prefix.IsSingleIP)
	}
	file, _ := netconf.For(&pool.Pods, &network, node.DefaultStateDir) // it has just been made with the node's own values
	parts := []any{network, file.Data}
	if routesMembers(*pool) {
		parts = append(parts, pool.Pods.Routing.IPv4.V, pool.Pods.Routing.IPv6.V)
	}
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(parts) // the plan has been through JSON, and the rest is text
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}
