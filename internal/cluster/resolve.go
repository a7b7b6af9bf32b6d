package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

type resolver struct {
	*Cluster
	problems Problems
	// native holds, per pool, the ranges that options declare routable.
	native [][]Value[netip.Prefix]
	// standIns are the ranges of pods whose own are unknown.
	standIns []netip.Prefix
}

// newResolver resolves the pods. They come first, as their ranges and families decide those of the stand-ins.
func newResolver(d Description) *resolver {
	r := &resolver{Cluster: &Cluster{Description: Merge(d), Given: d}}
	r.Orchestrator.orDefault(Kubernetes, r.Pos)
	r.Network.Pos = r.Network.Pos.Or(r.Pos)
	r.Services.Pos = r.Services.Pos.Or(r.Pos)
	if len(r.Nodes) == 0 {
		r.Nodes = []Pool{{Pos: r.Pos}}
	}
	for i := range r.Nodes {
		r.pods(&r.Nodes[i])
	}
	return r
}

// Resolve fills in every default and checks that the description holds
// together. Its error is a [Problems]. The description stays as it is.
func Resolve(d Description) (*Cluster, error) {
	r := newResolver(d)
	for i := range r.Nodes {
		// Addresses that only one cloud has name that cloud.
		if addresses := r.Nodes[i].Pods.Addresses; addresses.V.Cloud() != "" {
			r.Network.Provider.orDefault(addresses.V.Cloud(), addresses.Pos)
		}
	}
	r.Network.Provider.orDefault(Metal, r.Network.Pos)
	r.subnets()
	for i := range r.Nodes {
		r.pool(&r.Nodes[i])
	}
	r.network()
	r.services()
	for i := range r.Expect {
		r.Expect[i].Verdict.orDefault(Delivered, r.Expect[i].Pos)
	}
	r.validate()
	if err := r.problems.Err(); err != nil {
		return nil, err
	}
	podRanges := r.podRanges()
	for i := range r.Nodes {
		r.masquerade(&r.Nodes[i], podRanges, r.native[i])
	}
	return r.Cluster, nil
}

func (r *resolver) assume(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Assumptions, text) {
		r.Assumptions = append(r.Assumptions, text)
	}
}

func (r *resolver) subnets() {
	n := &r.Network
	mtu := map[Provider]int{Metal: 1500, OtherProvider: 1500, AWS: 9001, GCP: 1460}
	n.MTU.orDefault(mtu[n.Provider.V], n.Pos)
	if len(n.Subnets) == 0 {
		families := []Family{IPv4}
		if slices.Contains(r.PodFamilies(), IPv6) || IPv6.Range(n.CIDRs.Values()).IsValid() {
			families = Families()
		}
		n.Subnets = []Subnet{{Pos: n.Pos, Name: DefaultAt("default", n.Pos), Unnumbered: ListOf(Source{Pos: n.Pos, Origin: Default}, families...)}}
	}
	r.Cluster.subnets = map[string]*Subnet{}
	for i := range n.Subnets {
		s := &n.Subnets[i]
		r.Cluster.subnets[s.Name.V] = s
		if !s.MTU.IsSet() {
			s.MTU = n.MTU
		}
		s.Egress.orUnknown(s.Pos)
		s.Egress6.orUnknown(s.Pos)
		s.DNS64.orDefault(false, s.Pos)
		s.NAT64.orDefault(false, s.Pos)
		missing := s.Unnumbered.Values()
		if len(s.CIDRs.Items) == 0 && len(missing) == 0 {
			missing = []Family{IPv4}
		}
		for _, f := range missing {
			if !s.Range(f).IsValid() {
				r.numberSubnet(s, f)
			}
		}
	}
}

// numberSubnet gives a subnet a stand-in range, inside the network's where there is room.
func (r *resolver) numberSubnet(s *Subnet, f Family) {
	// A stand-in that overlapped the pods' or the Services' ranges would break flows that work.
	taken := r.Services.CIDRs.Values()
	for i := range r.Nodes {
		taken = append(taken, r.Nodes[i].Pods.CIDRs.Values()...)
	}
	for i := range r.Network.Subnets {
		taken = append(taken, r.Network.Subnets[i].CIDRs.Values()...)
	}
	bits := Pick(f, 24, 64)
	within := f.Ranges(r.Network.CIDRs.Values())
	p, ok := prefixes.Free(within, taken, bits)
	if !ok && f == IPv4 {
		p, ok = prefixes.Free(within, taken, 27)
	}
	if !ok {
		p, ok = prefixes.Free(f.Ranges(spareRanges()), r.OwnRanges(), bits)
	}
	if !ok {
		r.problems.Addf(s.Pos, "give it cidrs", "subnet %q has no %s range, and none is free to stand in", s.Name.V, f.Title())
		return
	}
	src := Source{Pos: s.Pos, Origin: Assumed}
	s.CIDRs.Items = append(slices.Clip(s.CIDRs.Items), Value[netip.Prefix]{p, src})
	if !s.CIDRs.IsSet() {
		s.CIDRs.Source = src
	}
	r.assume("Subnet %q has no %s range given; %s stands in for it.", s.Name.V, f.Title(), p)
}

// spareRanges is where stand-in ranges come from, in order of preference.
func spareRanges() []netip.Prefix {
	return prefixes.Must("10.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "10.0.0.0/8", "100.64.0.0/10", "2001:db8:ff00::/40", "3fff::/20")
}

func (r *resolver) pool(p *Pool) {
	provider := r.Network.Provider.V
	p.Name.orDefault("default", p.Pos)
	if !p.Subnets.IsSet() {
		free := r.subnetNames()
		for i := range r.Nodes {
			forPods := r.Nodes[i].PodSubnets.Values()
			free = slices.DeleteFunc(free, func(name string) bool { return slices.Contains(forPods, name) })
		}
		p.Subnets.orDefault(p.Pos, free...)
	}
	p.Count.orDefault(2*len(p.Subnets.Items), p.Pos)
	if provider == OtherProvider {
		p.SourceDestCheck.orUnknown(r.Network.Provider.Pos)
	}
	p.SourceDestCheck.orDefault(provider.IsCloud(), p.Pos)
	p.MetadataHopLimit.orDefault(2, p.Pos)
	p.PrefixDelegation.orDefault(false, p.Pos)
	p.Allocation.fill(p)
	p.NodeIP.orDefault(NodeIP{}, p.Pos)

	at := p.InstanceType.Pos.Or(p.Pos)
	if limits, ok := instanceLimits(p.InstanceType.V); ok {
		p.ENIs.Count.orDefault(limits.enis, at)
		p.ENIs.Addresses.orDefault(limits.addresses, at)
	}
	p.ENIs.Count.orUnknown(at)
	p.ENIs.Addresses.orUnknown(at)
	fits := 110
	if held, known := p.ENICapacity(); known && p.Pods.Addresses.V == AWSENI {
		fits = min(fits, held+2)
	} else if p.Pods.Addresses.V.HasBlocks() && p.Pods.Has(IPv4) && !p.Pods.Dataplane.V.Profile().SeveralBlocks {
		// Less the base, gateway and broadcast addresses, plus two host-network pods.
		fits = min(fits, 1<<min(max(32-p.Pods.BlockSize.IPv4.V, 2), 8)-3+2)
	}
	p.MaxPods.orDefault(fits, at)

	if !p.Pods.Families.IsSet() {
		var ranges []netip.Prefix
		for _, name := range p.Subnets.Items {
			if s := r.Subnet(name.V); s != nil {
				ranges = append(ranges, s.CIDRs.Values()...)
			}
		}
		families := FamiliesOf(ranges)
		slices.Sort(families)
		p.Pods.Families.orDefault(p.Pods.Pos, families...)
		if len(families) > 1 {
			r.assume("Pods have both families, as their subnets do; set pods.families or services.cidrs if they have one.")
		}
	}
}

// HasPublicIP reports whether the pool's nodes in the subnet have a public IPv4 address, and why.
func (p *Pool) HasPublicIP(s *Subnet) Value[bool] {
	if p.PublicIP.IsSet() {
		return p.PublicIP
	}
	return DefaultAt(s.Egress.V.Kind == InternetGateway, p.Pos)
}

func (r *resolver) network() {
	n := &r.Network
	given := FamiliesOf(n.CIDRs.Values())
	n.CIDRs.orDefault(n.Pos)
	complete := func(ranges List[netip.Prefix]) {
		for _, p := range ranges.Items {
			if !slices.Contains(given, FamilyOf(p.V.Addr())) && !slices.Contains(n.CIDRs.Values(), p.V) {
				n.CIDRs.Items = append(slices.Clip(n.CIDRs.Items), DefaultAt(p.V, p.Pos))
			}
		}
	}
	for i := range n.Subnets {
		complete(n.Subnets[i].CIDRs)
	}
	var nodeRanges []netip.Prefix
	var nodeSubnets []string
	for i := range r.Nodes {
		pool := &r.Nodes[i]
		if pool.Pods.Addresses.V == GCPAlias {
			complete(pool.Pods.CIDRs)
		}
		for _, name := range pool.Subnets.Items {
			if s := r.Subnet(name.V); s != nil && !slices.Contains(nodeSubnets, name.V) {
				nodeSubnets, nodeRanges = append(nodeSubnets, name.V), append(nodeRanges, s.CIDRs.Values()...)
			}
		}
	}

	for _, f := range Families() {
		if n.Provider.V == OtherProvider {
			n.RoutesPods.Of(f).orUnknown(n.Provider.Pos)
		}
		n.RoutesPods.Of(f).orDefault(false, n.Pos)
	}
	sources := IPv4.Ranges(n.CIDRs.Values())
	for i := range n.Subnets {
		s := &n.Subnets[i]
		s.NATSources.orDefault(s.Egress.Pos, sources...)
	}
	all := r.subnetNames()
	for i := range n.Peers {
		p := &n.Peers[i]
		p.Subnets.orDefault(p.Pos, all...)
		p.RoutesBack.orDefault(p.Pos, nodeRanges...)
	}
	for i := range n.Endpoints {
		e := &n.Endpoints[i]
		e.Name.V = strings.ToLower(e.Name.V)
		if slices.Contains([]string{"s3", "dynamodb", "googleapis"}, e.Name.V) {
			e.Type.orDefault(GatewayEndpoint, e.Pos)
		}
		e.Type.orDefault(InterfaceEndpoint, e.Pos)
		if e.Subnets.Unknown && e.Type.V == InterfaceEndpoint { // the whole network reaches it, wherever it is
			e.Subnets = List[string]{}
		}
		e.Subnets.orDefault(e.Pos, all...)
	}
}

func (r *resolver) services() {
	s := &r.Services
	if len(s.CIDRs.Items) > 0 {
		primary := s.CIDRs.Items[0]
		if tenth, ok := prefixes.Nth(primary.V, primary.V.Addr().BitLen(), 10); ok {
			s.DNS.orDefault(primary.Pos, tenth.Addr())
		}
	}
}
