// Package awsvpc holds what is so of a VPC whether a plan tells of it or AWS does.
package awsvpc

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Way is a range behind a route's target, and the subnets that route it there.
type Way struct {
	// Target names the peer. If it is only a kind of target, Anonymous is set.
	Target    string
	Anonymous bool

	To         netip.Prefix
	At         cluster.Pos
	Subnets    cluster.List[string]
	RoutesBack cluster.List[netip.Prefix]
}

// Peers makes a peer of each target. Where its ranges are routed from different
// subnets, it makes one for each set of those. own are the VPC's ranges.
func Peers(ways []Way, own []netip.Prefix) []cluster.Peer {
	type kind struct {
		target, subnets string
		to              netip.Prefix
	}
	var peers []cluster.Peer
	index, taken := map[kind]int{}, map[string]bool{}
	for _, w := range ways {
		k := kind{target: w.Target, subnets: fmt.Sprint(w.Subnets.Unknown, strings.Join(w.Subnets.Values(), "\n"))}
		if w.Anonymous { // nothing says that two such routes lead to the same place
			k.to = w.To
		}
		// The VPC's own route beats a wider one, so that part of the range is not the peer's.
		for _, p := range prefixes.Subtract([]netip.Prefix{w.To}, own) {
			if _, ok := index[k]; !ok {
				name := w.Target
				for taken[name] {
					name += "-" + w.To.String()
				}
				taken[name], index[k] = true, len(peers)
				peers = append(peers, cluster.Peer{Pos: w.At, Name: cluster.At(name, w.At), Subnets: w.Subnets, RoutesBack: w.RoutesBack})
				peers[index[k]].CIDRs.Source = cluster.Source{Pos: w.At, Origin: cluster.Written}
			}
			if ranges := &peers[index[k]].CIDRs; !slices.Contains(ranges.Values(), p) {
				ranges.Items = append(ranges.Items, cluster.At(p, w.At))
			}
		}
	}
	return peers
}

// ServiceName takes an endpoint's com.amazonaws.eu-west-1.ecr.api to ecr.api.
func ServiceName(full cluster.Value[string]) cluster.Value[string] {
	full.V = strings.ToLower(full.V)
	if _, rest, ok := strings.Cut(full.V, "com.amazonaws."); ok {
		if _, service, ok := strings.Cut(strings.TrimPrefix(rest, "vpce."), "."); ok && service != "" {
			full.V = service
		}
	}
	return full
}

// ControlPlaneIn places a managed control plane, whose addresses the cloud picks in
// the subnet, at the first ones that it hands out. It returns a sentence that says so.
func ControlPlaneIn(s *cluster.Subnet, at cluster.Pos) (plane cluster.ControlPlane, assumption string) {
	for _, p := range s.CIDRs.Values() {
		if own, ok := prefixes.Nth(p, p.Addr().BitLen()-1, 2); ok {
			plane = cluster.ControlPlane{Pos: at, CIDRs: cluster.ListOf(cluster.Source{Pos: at, Origin: cluster.Assumed}, append(plane.CIDRs.Values(), own)...)}
		}
	}
	if !plane.Managed() {
		return plane, "The control plane's addresses are not known, so it is judged as if it stood among the nodes."
	}
	return plane, fmt.Sprintf("The control plane has addresses in subnet %q that the cloud picks; %s stands in for them.", s.Name.V, prefixes.Join(plane.CIDRs.Values()))
}
