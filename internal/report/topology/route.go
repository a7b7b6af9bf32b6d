package topology

import (
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Route is a walk's way through the drawing.
type Route struct {
	Out, Back Line
	// Stops has each step's shape. It holds nil for a step that the drawing has no place for.
	Stops []*Shape
}

// Lit lists the numbers of the shapes on the way, the subnets of its nodes among them.
func (r Route) Lit() string {
	var numbers []string
	for _, stop := range r.Stops {
		for s := stop; s != nil; s = s.subnet {
			if number := strconv.Itoa(s.Number); !slices.Contains(numbers, number) {
				numbers = append(numbers, number)
			}
		}
	}
	return strings.Join(numbers, " ")
}

// Corner is where a mark on the shape goes.
func (s *Shape) Corner() Point {
	switch s.Kind {
	case Subnet:
		return s.wire[0]
	case Internet:
		return Point{s.X + s.W/2 + 52, s.Y + s.H/2}
	default:
		return Point{s.X + s.W, s.Y}
	}
}

// place finds a step's shape. A node's stages and interfaces follow its name.
func (d *Drawing) place(at string) *Shape {
	if s := d.places[at]; s != nil && at != "" {
		return s
	}
	if i := strings.LastIndexByte(at, ' '); i > 0 {
		return d.place(at[:i])
	}
	return nil
}

// Trace follows the steps along the wires.
func (d *Drawing) Trace(steps []reach.Step) Route {
	var r Route
	// door is the neighbor by which the walk passes to and from the internet.
	var last, door *Shape
	for _, s := range d.Boxes {
		if s.Kind == Gateway && door == nil {
			door = s
		}
	}
	for i, step := range steps {
		s := d.place(step.At)
		if step.At == reach.AtSameGateway {
			s = door
		}
		r.Stops = append(r.Stops, s)
		// The wires run along the fabric and the subnets' links anyway, so those are visited only to end there.
		if s == nil || s == last || (s.Kind == Fabric || s.Kind == Subnet) && i < len(steps)-1 {
			continue
		}
		if last != nil {
			near := last
			if last.Kind == Internet {
				near = s
			}
			if (s.Kind == Internet || last.Kind == Internet) && (near.Kind == Gateway || near.Kind == Peer) {
				door = near
			}
			leg := &r.Out
			if step.Reply {
				leg = &r.Back
			}
			*leg = append(*leg, between(last, s, door)...)
		}
		last = s
	}
	r.Out, r.Back = slices.Compact(r.Out), slices.Compact(r.Back)
	return r
}

// between returns the shortest way along the wires.
func between(from, to, door *Shape) Line {
	wire := func(s *Shape) Line {
		if s.Kind != Internet || door == nil {
			return s.wire
		}
		return slices.Concat(Line{{door.wire[0].X, s.wire[0].Y}}, door.wire)
	}
	up, down := wire(from), slices.Clone(wire(to))
	if from.Kind == Internet && door == nil { // nothing is drawn that it could come in by
		up = Line{up[0], {up[0].X, down[len(down)-1].Y}}
	}
	slices.Reverse(down)
	// Both lead all the way to the fabric. Where they overlap, the way doubles back on itself, and that part goes.
	var way Line
	for _, p := range slices.Concat(up, down) {
		for n := len(way); n >= 2 && (way[n-2].X == p.X && way[n-1].X == p.X || way[n-2].Y == p.Y && way[n-1].Y == p.Y); n = len(way) {
			way = way[:n-1]
		}
		if len(way) == 0 || way[len(way)-1] != p {
			way = append(way, p)
		}
	}
	return way
}
