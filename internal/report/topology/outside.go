package topology

import (
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A neighbor is something that stands between the fabric and the internet.
type neighbor struct {
	kind              Kind
	at, name, subtext string
	// exit is set if it leads on to the internet.
	exit bool
}

// neighbors lists the gateways, peers and services, those that lead to the internet first.
func neighbors(c *cluster.Cluster, steps []reach.Step) []neighbor {
	used := map[string]bool{}
	for _, s := range steps {
		used[s.At] = true
	}
	exits := map[string]bool{}
	for i := range c.Network.Subnets {
		s := &c.Network.Subnets[i]
		for _, f := range cluster.Families() {
			exits[s.WayOut(f).V.String()] = true
		}
		used[reach.AtNAT64] = used[reach.AtNAT64] || s.NAT64.V
	}
	var list []neighbor
	for _, g := range []struct {
		neighbor
		egress cluster.EgressKind
	}{
		{neighbor{Gateway, reach.AtInternetGateway, "Internet gateway", "both ways", true}, cluster.InternetGateway},
		{neighbor{Gateway, reach.AtNATGateway, "NAT gateway", "out only", true}, cluster.NATGateway},
		{neighbor{Gateway, reach.AtEgressOnly, "Egress-only", "IPv6, out only", true}, cluster.EgressOnly},
		{neighbor{Gateway, reach.AtNAT64, "NAT64", "IPv6 to IPv4", true}, ""},
	} {
		if used[g.at] || g.egress != "" && exits[string(g.egress)] {
			list = append(list, g.neighbor)
		}
	}
	for _, exit := range []bool{true, false} {
		for _, p := range c.Network.Peers {
			if at := (cluster.Party{Kind: cluster.PeerParty, Name: p.Name.V}).String(); exits[at] == exit {
				list = append(list, neighbor{Peer, at, at, prefixes.Join(p.CIDRs.Values()), exit})
			}
		}
	}
	if plane := c.Network.ControlPlane; plane.Managed() {
		list = append(list, neighbor{Service, string(cluster.ControlPlaneParty), "Control plane", prefixes.Join(plane.CIDRs.Values()), false})
	}
	for _, e := range c.Network.Endpoints {
		at := cluster.Party{Kind: cluster.CloudParty, Name: e.Name.V}.String()
		list = append(list, neighbor{Service, at, at, string(e.Type.V) + " endpoint", false})
	}
	for _, s := range steps { // a service that is reached privately without an endpoint
		if strings.HasPrefix(s.At, string(cluster.CloudParty)+":") && !slices.ContainsFunc(list, func(n neighbor) bool { return n.at == s.At }) {
			list = append(list, neighbor{Service, s.At, s.At, "cloud service", false})
		}
	}
	if c.Network.Provider.V.IsCloud() {
		list = append(list, neighbor{Service, string(cluster.MetadataParty), "Metadata", "link-local", false})
	}
	return list
}

// outside draws the internet and the neighbors, and returns how far down the fabric's bar lies.
func (d *Drawing) outside(c *cluster.Cluster, steps []reach.Step) int {
	const pitch, rowHeight = boxWidth + 18, boxHeight + 20
	internet := d.add(&d.Boxes, reach.AtInternet, &Shape{Kind: Internet, X: margin, Y: margin, W: d.Width - 2*margin, H: 32, Title: "The internet"})
	internet.centre("name", 20, "Internet")
	internet.wire = Line{{d.Width / 2, margin + internet.H/2}}

	list := neighbors(c, steps)
	columns := max(1, min(len(list), (d.Width-2*margin-80)/pitch))
	rows, top := (len(list)+columns-1)/columns, margin+internet.H+24
	left, bar := (d.Width-columns*pitch+pitch-boxWidth)/2, top+rows*rowHeight+22
	for i, n := range list {
		box := d.add(&d.Boxes, n.at, &Shape{
			Kind: n.kind, X: left + i%columns*pitch, Y: top + i/columns*rowHeight, W: boxWidth, H: boxHeight, Title: n.name + ", " + n.subtext,
		})
		box.centre("name", 19, n.name)
		box.centre("detail", 34, n.subtext)
		centre := Point{box.X + boxWidth/2, box.Y + boxHeight/2}
		if i+columns < len(list) { // another stands beneath it
			d.connect(box, Line{centre, {box.X - 9, centre.Y}, {box.X - 9, bar}}, nil)
		} else {
			d.connect(box, Line{centre, {centre.X, bar}}, nil)
		}
		if n.exit {
			d.Wires = append(d.Wires, Line{centre, {centre.X, internet.wire[0].Y}})
		}
	}
	return bar
}
