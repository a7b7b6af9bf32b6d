//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A setting is a sysctl and the value that it should have.
type setting struct {
	key   sysctl.Key
	value string
	// optional means that all is well if the kernel lacks it.
	optional bool
}

func ipv6Setting(link, name, value string) setting {
	return setting{key: sysctl.OfLink(cluster.IPv6, link, name), value: value}
}

// withoutIPv6 is optional, since a link has no IPv6 settings if its MTU is small or the kernel has no IPv6.
func withoutIPv6(link string) setting {
	return setting{sysctl.OfLink(cluster.IPv6, link, "disable_ipv6"), "1", true}
}

// nodeSide lists the settings of a link on which the node meets pods.
func nodeSide(link string, ipv4, ipv6 bool) []setting {
	var list []setting
	if ipv4 {
		list = append(list, setting{key: sysctl.OfLink(cluster.IPv4, link, "forwarding"), value: "1"})
		if link != plan.TunnelLink {
			list = append(list, setting{key: sysctl.OfLink(cluster.IPv4, link, "route_localnet"), value: "1"})
		}
	}
	if !ipv6 {
		return append(list, withoutIPv6(link))
	}
	const noAutomaticAddress = "1"
	return append(list, ipv6Setting(link, "accept_ra", "0"),
		ipv6Setting(link, "addr_gen_mode", noAutomaticAddress), ipv6Setting(link, "disable_ipv6", "0"))
}

// podSide lists the settings of a pod's interface.
func podSide(link string, ipv6 bool) []setting {
	if !ipv6 {
		return []setting{withoutIPv6(link)}
	}
	// A hairpin port echoes duplicate detection, which would then always fail.
	return []setting{ipv6Setting(link, "accept_ra", "0"), ipv6Setting(link, "accept_dad", "0"), ipv6Setting(link, "disable_ipv6", "0")}
}

// ensure applies the settings, and returns a sentence for each that it changed.
func ensure(settings []setting) (changes []string, err error) {
	var w sysctl.Writer
	defer w.Close()
	for _, s := range settings {
		changed, err := w.Ensure(s.key, s.value)
		if err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return changes, err
		}
		if changed {
			changes = append(changes, fmt.Sprintf("set %s to %s", s.key, s.value))
		}
	}
	return changes, nil
}

func (a *applier) ensure(settings ...setting) error {
	changes, err := ensure(settings)
	a.changes = append(a.changes, changes...)
	return err
}

func forwardingOn(f cluster.Family) setting {
	return setting{key: cluster.Pick(f, "net/ipv4/ip_forward", sysctl.OfLink(f, "all", "forwarding")), value: "1"}
}

func (a *applier) forwarding() error {
	for _, f := range cluster.Families() {
		if !usesFamily(a.Plans, f) {
			continue
		}
		if err := a.forward(f); err != nil {
			return err
		}
	}
	return nil
}

func (a *applier) forward(f cluster.Family) error {
	on := forwardingOn(f)
	have, err := on.key.Get()
	if err != nil {
		return fmt.Errorf("pods need %s, which this node lacks: %w", f.Title(), err)
	}
	if f == cluster.IPv6 && have == "0" {
		if err := a.keepRouterAdverts(); err != nil {
			return err
		}
	}
	return a.ensure(on)
}

// keepRouterAdverts prepares for IPv6 forwarding. Turning that on drops the
// advertised default route of each link whose accept_ra is 1, and spares those at 2.
func (a *applier) keepRouterAdverts() error {
	links, err := a.route.Links()
	if err != nil {
		return err
	}
	for _, link := range links {
		name := link.Attrs().Name
		// A link without these settings has no IPv6, or is gone.
		accepts, _ := sysctl.OfLink(cluster.IPv6, name, "accept_ra").Get()
		forwards, _ := sysctl.OfLink(cluster.IPv6, name, "forwarding").Get()
		if accepts != "1" || forwards != "0" || name == "lo" || isHashed(vethPrefix, name) {
			continue
		}
		if err := a.ensure(setting{sysctl.OfLink(cluster.IPv6, name, "accept_ra"), "2", true}); err != nil {
			return err
		}
	}
	return nil
}

func asymmetricLinks(p *plan.Node) []string {
	if p.Tunnel != nil {
		return append(slices.Clone(p.Asymmetric), plan.TunnelLink)
	}
	return p.Asymmetric
}

// reversePath loosens strict filtering, and never turns filtering on.
func (a *applier) reversePath() error {
	const strict, loose = "1", "2"
	for _, p := range a.Plans {
		for _, link := range asymmetricLinks(p) {
			key := sysctl.OfLink(cluster.IPv4, link, "rp_filter")
			own, errOwn := key.Get()
			all, errAll := sysctl.OfLink(cluster.IPv4, "all", "rp_filter").Get()
			if err := errors.Join(errOwn, errAll); err != nil {
				return fmt.Errorf("read the reverse-path filter of %s: %w", link, err)
			}
			if max(own, all) != strict { // the kernel takes the greater
				continue
			}
			if err := a.ensure(setting{key: key, value: loose}); err != nil {
				return err
			}
		}
	}
	return nil
}
