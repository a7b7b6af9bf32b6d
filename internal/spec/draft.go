package spec

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

// A Draft is a description written as a spec.
type Draft struct {
	YAML []byte
	// Untold has the paths of the values that the description leaves open.
	Untold []string
}

// Write returns a spec that gives the same flows as d, under the title.
// It holds no stand-in: what d only assumes is left open. Its error is a [cluster.Problems] if d doesn't hold together.
func Write(d cluster.Description, title string) (Draft, error) {
	c, err := cluster.Resolve(d)
	if err != nil {
		return Draft{}, err
	}
	d = cluster.Merge(d)
	var e encoder
	e.untold = slices.Concat(openNetwork(&d, c), openPods(&d, c))
	root := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{e.text(versionKey), e.text(APIVersion)}}
	if body := e.mapping(reflect.ValueOf(d), place{}); body != nil {
		root.Content = append(root.Content, body.Content...)
	}
	text, err := convert.YAML(root)
	if err := errors.Join(err, e.err); err != nil {
		return Draft{}, fmt.Errorf("write the spec: %w", err)
	}
	slices.Sort(e.untold)
	untold := slices.Compact(e.untold)
	return Draft{append([]byte(preface(title, untold, &d)), text...), untold}, nil
}

func preface(title string, untold []string, d *cluster.Description) string {
	lines := []string{comment(title)}
	section := func(heading string, items []string) {
		if len(items) > 0 {
			lines = append(lines, "#", comment(heading))
		}
		for _, item := range items {
			lines = append(lines, comment("  - "+item))
		}
	}
	var remarks []string
	for _, r := range d.Remarks {
		remarks = append(remarks, fmt.Sprintf("%s: %s", r.Pos, r.Message))
	}
	section("Not told, and yours to fill in:", untold)
	section("Taken for granted:", d.Assumptions)
	section("Faults in the files themselves, which this spec does not carry:", remarks)
	return strings.Join(lines, "\n") + "\n\n"
}

// openNetwork makes the network's gaps visible, and returns those that have no value to mark.
func openNetwork(d *cluster.Description, c *cluster.Cluster) (untold []string) {
	n := &d.Network
	if !n.Provider.IsSet() && c.Network.Provider.V.IsCloud() {
		n.Provider = c.Network.Provider
	}
	if n.Provider.V == cluster.OtherProvider && n.Provider.Origin == cluster.Default {
		untold = append(untold, "network.provider")
	}
	if len(n.Subnets) == 0 {
		untold = append(untold, "network.subnets")
	}
	if dropStandIns(&n.CIDRs) != nil {
		untold = append(untold, "network.cidrs")
	}
	for i := range n.Subnets {
		s := &n.Subnets[i]
		for _, f := range dropStandIns(&s.CIDRs) {
			s.Unnumbered = cluster.ListOf(cluster.Source{Pos: s.Pos, Origin: cluster.Default}, append(s.Unnumbered.Values(), f)...)
		}
		if len(s.CIDRs.Items) == 0 || len(s.Unnumbered.Items) > 0 {
			untold = append(untold, "network.subnets["+s.Name.V+"].cidrs")
		}
		for _, f := range cluster.FamiliesOf(c.Subnet(s.Name.V).CIDRs.Values()) {
			if egress := cluster.Pick(f, &s.Egress, &s.Egress6); !egress.IsSet() {
				egress.Source = cluster.UnknownAt(s.Pos)
			}
		}
	}
	if families := dropStandIns(&d.Services.CIDRs); c.Orchestrator.V == cluster.Kubernetes && len(d.Services.CIDRs.Items) == 0 {
		if len(families) > 0 {
			d.Services.DNS = cluster.List[netip.Addr]{}
		}
		untold = append(untold, "services.cidrs")
	}
	return untold
}

// openPods does the same for the pods of the cluster and of each pool.
func openPods(d *cluster.Description, c *cluster.Cluster) (untold []string) {
	// Ranges that no pool ends up with were only a reader's fallback.
	if !slices.ContainsFunc(c.Nodes, func(p cluster.Pool) bool { return p.Pods.CIDRs.Pos == d.Pods.CIDRs.Pos && len(p.Pods.CIDRs.Items) > 0 }) {
		d.Pods.CIDRs = cluster.List[netip.Prefix]{}
	}
	all := []*cluster.Pods{&d.Pods}
	for i := range d.Nodes {
		all = append(all, &d.Nodes[i].Pods)
	}
	for _, p := range all {
		if at := p.CIDRs.Pos; dropStandIns(&p.CIDRs) != nil {
			p.CIDRs = cluster.List[netip.Prefix]{Source: cluster.UnknownAt(at)}
		}
		if p.Dataplane.V == cluster.OtherDataplane && p.Dataplane.Origin == cluster.Default {
			untold = append(untold, "pods.dataplane")
		}
		// Written out, it would be warned of as having no effect.
		if p.IPv4Egress.Origin == cluster.Default && !slices.ContainsFunc(c.Nodes, func(pool cluster.Pool) bool { return pool.Pods.HasIPv4Egress() }) && p.IPv4Egress.V {
			p.IPv4Egress = cluster.Value[bool]{}
		}
		// The short form cannot stand beside the long one's keys.
		if m := &p.Masquerade; m.All.IsSet() && (m.IPv4.IsSet() || m.IPv6.IsSet() || m.Except.IsSet() || m.Always.IsSet() || m.LinkLocal.IsSet()) {
			for _, f := range cluster.Families() {
				if !m.Of(f).IsSet() && (!m.All.V || f == cluster.IPv4) {
					*m.Of(f) = m.All
				}
			}
		}
	}
	return untold
}

// dropStandIns takes the assumed ranges out of the list, and returns their families.
func dropStandIns(ranges *cluster.List[netip.Prefix]) (families []cluster.Family) {
	ranges.Items = slices.DeleteFunc(slices.Clone(ranges.Items), func(p cluster.Value[netip.Prefix]) bool {
		if p.Origin == cluster.Assumed {
			families = append(families, cluster.FamilyOf(p.V.Addr()))
		}
		return p.Origin == cluster.Assumed
	})
	if len(families) > 0 && len(ranges.Items) == 0 {
		*ranges = cluster.List[netip.Prefix]{}
	}
	return families
}
