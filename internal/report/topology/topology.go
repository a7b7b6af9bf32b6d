// Package topology lays a fleet out as a drawing, and finds a walk's way through it.
//
// The fabric is a horizontal bar. What lies outside the nodes stands above it,
// the subnets below, and every wire runs in the gutters between them:
//
//	[              internet              ]
//	  [gateway]   [peer]   [endpoint]
//	══════╧═════════╧════════╧═══ fabric
//	├[subnet: pools]   ├[subnet: pools]
//	└[subnet: pools]   └[subnet: pools]
package topology

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Kind is a kind of shape, and its class in the page's style sheet.
type Kind string

// The kinds.
const (
	Network  Kind = "network"
	Subnet   Kind = "subnet"
	Internet Kind = "internet"
	Gateway  Kind = "gateway"
	Peer     Kind = "peer"
	Service  Kind = "service"
	Fabric   Kind = "fabric"
	Node     Kind = "node"
	Pod      Kind = "pod"
)

// A Point is a place in the drawing, from its top left.
type Point struct{ X, Y int }

// A Line is a polyline.
type Line []Point

// String is the line as SVG's points.
func (l Line) String() string {
	texts := make([]string, len(l))
	for i, p := range l {
		texts[i] = fmt.Sprintf("%d,%d", p.X, p.Y)
	}
	return strings.Join(texts, " ")
}

// A Shape is a box with words on it.
type Shape struct {
	Number     int
	Kind       Kind
	X, Y, W, H int
	// Title has in full what the labels may cut short.
	Title  string
	Labels []Label

	// wire leads from the shape to the fabric.
	wire Line
	// subnet is where a node stands.
	subnet *Shape
}

// A Label is a line of text. Its role is its class in the style sheet.
type Label struct {
	Point
	Role, Text string
}

// A Drawing is a fleet, laid out.
type Drawing struct {
	Width, Height int
	// Areas lie beneath the wires, and Boxes over them.
	Areas, Boxes []*Shape
	Bar          Line
	Wires        []Line

	// places has the shapes by the names that a walk's steps give them.
	places map[string]*Shape
}

const (
	margin     = 16
	gutter     = 22
	leastWidth = 850
	boxWidth   = 128
	boxHeight  = 44
	poolHeight = 74
	lineHeight = 14
	// charWidth is enough for a character of the labels' fixed-width font.
	charWidth = 6.7
)

// Draw lays the fleet out, with room for every place that the steps name.
func Draw(f *fleet.Fleet, steps []reach.Step) *Drawing {
	d := &Drawing{places: map[string]*Shape{}}
	subnets := f.Cluster.Network.Subnets
	columns := max(min(len(subnets), 3), int(math.Ceil(math.Sqrt(float64(len(subnets))))))
	cardWidth := 164
	if columns <= 3 {
		cardWidth = 236
	}
	d.Width = max(leastWidth, 2*margin+gutter+columns*(cardWidth+gutter))

	bar := d.outside(f.Cluster, steps)
	network := d.add(&d.Areas, "", &Shape{Kind: Network, X: margin, Y: bar - 24, W: d.Width - 2*margin})
	d.Bar = Line{{margin + gutter/2, bar}, {d.Width - margin - gutter/2, bar}}
	fabric := d.add(&d.Boxes, reach.AtFabric, &Shape{Kind: Fabric, X: d.Width - margin - 70, Y: bar - 10, W: 60, H: 20, Title: "The network's routes"})
	fabric.wire = Line{{fabric.X + fabric.W/2, bar}}
	fabric.centre("name", 14, "fabric")

	classes := map[*cluster.Subnet][]*fleet.Node{}
	for _, n := range f.Nodes {
		classes[n.Subnet] = append(classes[n.Subnet], n)
	}
	left, y := (d.Width-columns*(cardWidth+gutter)+gutter)/2, bar+26
	for first := 0; first < len(subnets); first += columns {
		tallest := 0
		for i := first; i < min(first+columns, len(subnets)); i++ {
			card := &Shape{Kind: Subnet, X: left + (i-first)*(cardWidth+gutter), Y: y, W: cardWidth}
			d.subnet(card, &subnets[i], classes[&subnets[i]], bar)
			tallest = max(tallest, card.H)
		}
		y += tallest + 14
	}
	network.H = y + 18 - network.Y
	n := &f.Cluster.Network
	network.Title = fmt.Sprintf("%s network  %s", n.Provider.V, prefixes.Join(prefixes.Union(n.CIDRs.Values())))
	network.left("detail", network.H-11, network.Title)
	d.Height = network.Y + network.H + margin
	return d
}

func (d *Drawing) add(layer *[]*Shape, name string, s *Shape) *Shape {
	s.Number = len(d.Areas) + len(d.Boxes)
	*layer, d.places[name] = append(*layer, s), s
	return s
}

// connect gives the shape its way to the fabric: the given stretch, and then that of what it hangs from.
func (d *Drawing) connect(s *Shape, stretch Line, rest Line) {
	s.wire, d.Wires = slices.Concat(stretch, rest), append(d.Wires, stretch)
}

func (s *Shape) centre(role string, dy int, text string) {
	s.Labels = append(s.Labels, Label{Point{s.X + s.W/2, s.Y + dy}, role + " centred", fit(text, role, s.W-8)})
}

func (s *Shape) left(role string, dy int, text string) {
	s.Labels = append(s.Labels, Label{Point{s.X + 12, s.Y + dy}, role, fit(text, role, s.W-18)})
}

// fit shortens text in its middle, as names tend to differ at their ends.
func fit(text, role string, width int) string {
	each := charWidth
	if role == "detail" {
		each *= 0.91
	}
	runes, room := []rune(text), int(float64(width)/each)
	if len(runes) <= room {
		return text
	}
	return string(runes[:room/2]) + "…" + string(runes[len(runes)-(room-1)/2:])
}

// subnet draws a card whose left edge is the subnet's link, with each pool's stand-ins hanging from it.
func (d *Drawing) subnet(card *Shape, s *cluster.Subnet, nodes []*fleet.Node, bar int) {
	d.add(&d.Areas, reach.AtSubnet(s), card)
	port := Point{card.X, card.Y + 16}
	d.connect(card, Line{port, {port.X - gutter/2, port.Y}, {port.X - gutter/2, bar}}, nil)
	card.H = 20
	card.left("name", card.H, s.Name.V)
	details := []string{}
	for _, r := range s.CIDRs.Values() {
		details = append(details, r.String())
	}
	for _, f := range cluster.FamiliesOf(s.CIDRs.Values()) {
		way := s.WayOut(f)
		details = append(details, cluster.Pick(f, "out: ", "out6: ")+cmp.Or(way.V.String(), "unknown"))
	}
	card.Title = strings.Join(slices.Concat([]string{strings.TrimSpace("Subnet " + s.Name.V + " " + s.Zone.V)}, details), ", ")
	for _, text := range details {
		card.H += lineHeight
		card.left("detail", card.H, text)
	}
	card.H += 8
	for len(nodes) > 0 {
		n := 1
		for n < len(nodes) && nodes[n].Pool == nodes[0].Pool {
			n++
		}
		d.pool(card, nodes[:n])
		nodes, card.H = nodes[n:], card.H+poolHeight
	}
	card.H += 4
}

// pool draws two of a class's stand-ins, with two pods each. The second stands for any further ones.
func (d *Drawing) pool(card *Shape, nodes []*fleet.Node) {
	const width, height, podSize = 58, 18, 12
	pool, branch := nodes[0].Pool, card.Y+card.H+21
	card.left("pool", card.H+12, pool.Name.V)
	d.Wires = append(d.Wires, Line{card.wire[0], {card.X, branch}})
	for i, n := range nodes {
		if i >= 2 {
			d.places[n.Name] = d.places[nodes[1].Name]
			for j, p := range n.Pods {
				d.places[p.Name] = d.places[n.Name]
				if twins := nodes[1].Pods; len(twins) > 0 {
					d.places[p.Name] = d.places[twins[min(j, len(twins)-1)].Name]
				}
			}
			continue
		}
		centre := Point{card.X + card.W*(2+3*i)/7, branch + 7 + height/2}
		box := d.add(&d.Boxes, n.Name, &Shape{
			Kind: Node, X: centre.X - width/2, Y: branch + 7, W: width, H: height, subnet: card,
			Title: fmt.Sprintf("%s, a node of pool %s, with the dataplane %s", n.Name, pool.Name.V, pool.Pods.Dataplane.V),
		})
		box.centre("detail", 13, "node")
		d.connect(box, Line{centre, {centre.X, branch}, {card.X, branch}}, card.wire)
		for j, p := range n.Pods {
			if j >= 2 {
				d.places[p.Name] = d.places[n.Pods[1].Name]
				continue
			}
			at := Point{centre.X - 13 + 26*j, branch + 41}
			pod := d.add(&d.Boxes, p.Name, &Shape{Kind: Pod, X: at.X - podSize/2, Y: at.Y - podSize/2, W: podSize, H: podSize, Title: fmt.Sprint(p.Name, " ", p.Addresses)})
			d.connect(pod, Line{at, {at.X, centre.Y}, centre}, box.wire[1:])
		}
	}
}
