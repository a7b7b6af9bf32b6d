package fleet

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// PrivateRanges are those that nothing on the internet answers. The
// documentation ranges are not among them: in a spec they stand for public ones.
func PrivateRanges() []netip.Prefix { return slices.Clone(privateRanges) }

var privateRanges = prefixes.Must("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
	"192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3", "4000::/2", "8000::/1")

// IsPublic reports whether the internet can answer a.
func IsPublic(a netip.Addr) bool { return !prefixes.Contain(privateRanges, a) }

// NAT64Range is where DNS64 puts the IPv4 addresses.
func NAT64Range() netip.Prefix { return netip.MustParsePrefix("64:ff9b::/96") }

// MetadataAddr is where the provider's metadata service is on the real cloud.
func MetadataAddr(p cluster.Provider, f cluster.Family) netip.Addr {
	if f == cluster.IPv6 && p == cluster.GCP {
		return netip.MustParseAddr("fd20:ce::254")
	}
	return netip.MustParseAddr(cluster.Pick(f, "169.254.169.254", "fd00:ec2::254"))
}

// IsMetadata reports whether a is the address of any real cloud's metadata service.
func IsMetadata(a netip.Addr) bool {
	f := cluster.FamilyOf(a)
	return a == MetadataAddr(cluster.AWS, f) || a == MetadataAddr(cluster.GCP, f)
}

// A standInRange is a public range that stand-in addresses come from, in both families.
// The documentation ranges would not do: some dataplanes spare those from masquerade.
type standInRange struct{ ipv4, ipv6 string }

var (
	internetHosts = standInRange{"11.22.33.0/24", "2a11:22:33::/120"}
	cloudServices = standInRange{"11.22.48.0/20", "2a11:22:48::/116"}
	natGateways   = standInRange{"11.22.64.0/20", "2a11:22:64::/116"}
	peerExits     = standInRange{"11.22.80.0/20", "2a11:22:80::/116"}
	publicIPs     = standInRange{"11.23.0.0/16", "2a11:23::/112"}
)

// placeInternet works out what the internet is, and moves the stand-in ranges along until they are clear of the spec's.
func (b *builder) placeInternet() {
	c := b.Cluster
	special := append(PrivateRanges(), prefixes.Must("192.0.2.0/24", "192.88.99.0/24", "198.51.100.0/24", "203.0.113.0/24",
		"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")...)
	b.internet = prefixes.Subtract(prefixes.Must("0.0.0.0/0", "::/0"), append(special, c.OwnRanges()...))
	for _, p := range b.internet {
		b.internetTable.Add(p, true)
	}

	b.standIns = map[standInRange][]netip.Prefix{}
	for _, kind := range []standInRange{internetHosts, cloudServices, natGateways, peerExits, publicIPs} {
		for _, r := range prefixes.Must(kind.ipv4, kind.ipv6) {
			narrow := func(cut netip.Prefix) bool { return cut.Bits() >= 8 }
			for tries := 0; tries < 80 && slices.ContainsFunc(b.cuts.overlapping([]netip.Prefix{r}), narrow); tries++ {
				bytes := r.Addr().AsSlice()
				bytes[0]++
				a, _ := netip.AddrFromSlice(bytes)
				r = netip.PrefixFrom(a, r.Bits())
			}
			b.standIns[kind] = append(b.standIns[kind], r)
		}
	}

	b.subnets, b.peers, b.exits = map[*cluster.Subnet]int{}, map[string]int{}, map[netip.Addr]cluster.SeenAs{}
	for i := range c.Network.Subnets {
		b.subnets[&c.Network.Subnets[i]] = i
		b.exits[b.NATAddr(&c.Network.Subnets[i])] = cluster.AsNATGateway
	}
	for i, p := range c.Network.Peers {
		b.peers[p.Name.V] = i
		for _, f := range cluster.Families() {
			b.exits[b.PeerExitAddr(p.Name.V, f)] = cluster.AsPeer
		}
	}
}

// placeServices gives addresses to the endpoints and Services, once the nodes have theirs.
func (b *builder) placeServices() {
	c := b.Cluster
	b.endpoints = map[string][]netip.Addr{}
	for _, e := range c.Network.Endpoints {
		if e.Type.V != cluster.InterfaceEndpoint {
			continue
		}
		for _, name := range e.Subnets.Values() {
			for _, r := range c.Subnet(name).CIDRs.Values() {
				if cluster.FamilyOf(r.Addr()).Addr(b.endpoints[e.Name.V]).IsValid() {
					continue
				}
				l := b.link(r)
				if own, ok := l.take(l.parts, 0, r.Addr().BitLen(), l.usable); ok {
					b.endpoints[e.Name.V] = append(b.endpoints[e.Name.V], own.Addr())
				}
			}
		}
	}

	ranges := c.Services.CIDRs.Values()
	if len(ranges) == 0 {
		for _, f := range cluster.Families() {
			spare := f.Ranges(prefixes.Must("10.96.0.0/12", "172.16.0.0/12", "198.18.0.0/15", "fd00:10:96::/48", "fc00::/8"))
			bits := cluster.Pick(f, 24, 112)
			r, ok := prefixes.Free(spare, c.OwnRanges(), bits)
			if !ok { // a peer may hold everything, and a Service's address never leaves the node
				r, ok = prefixes.Free(spare, clusterRanges(c), bits)
			}
			if ok {
				ranges = append(ranges, r)
			}
		}
	}
	b.dnsIP = c.Services.DNS.Values()
	for _, r := range ranges {
		b.serviceIP = append(b.serviceIP, part{r}.host())
		if tenth, ok := prefixes.Nth(r, r.Addr().BitLen(), 10); ok && !c.Services.DNS.IsSet() {
			b.dnsIP = append(b.dnsIP, tenth.Addr())
		}
	}
}

// IsInternet reports whether a is global unicast, and neither special nor the spec's own.
func (f *Fleet) IsInternet(a netip.Addr) bool {
	_, is := f.internetTable.Longest(a)
	return is
}

// Peer returns the peer of that name, which must exist.
func (f *Fleet) Peer(name string) *cluster.Peer { return &f.Cluster.Network.Peers[f.peers[name]] }

// ServiceIPs lists the addresses that every node translates to a backend.
func (f *Fleet) ServiceIPs() []netip.Addr { return slices.Concat(f.serviceIP, f.dnsIP) }

// LocalDNS lists the addresses at which a DNS cache answers on the node.
func (f *Fleet) LocalDNS(n *Node) []netip.Addr {
	return slices.DeleteFunc(f.Cluster.Services.NodeLocalDNS.Values(), func(a netip.Addr) bool {
		return !n.Pool.Pods.Has(cluster.FamilyOf(a))
	})
}

// SamePart reports whether no range of the spec tells the two addresses apart.
func (f *Fleet) SamePart(a, b netip.Addr) bool {
	return f.cuts.narrowest(a) == f.cuts.narrowest(b)
}

// CloudAddr returns a cloud service's address: that of its interface endpoint, or else a public one.
func (f *Fleet) CloudAddr(service string, family cluster.Family) netip.Addr {
	if a := family.Addr(f.endpoints[service]); a.IsValid() {
		return a
	}
	// A service with a route of its own needs an address of its own; the others share one.
	number := 3 + slices.IndexFunc(f.Cluster.Network.Endpoints, func(e cluster.Endpoint) bool { return e.Name.V == service })
	if service == "googleapis" {
		number = 1
	}
	return f.standIn(cloudServices, family, number)
}

// NATAddr is the public address of the subnet's NAT gateway.
func (f *Fleet) NATAddr(s *cluster.Subnet) netip.Addr {
	return f.standIn(natGateways, cluster.IPv4, f.subnets[s]+1)
}

// PeerExitAddr is the public address behind which a peer lets others out to the internet.
func (f *Fleet) PeerExitAddr(name string, family cluster.Family) netip.Addr {
	return f.standIn(peerExits, family, f.peers[name]+1)
}

func (f *Fleet) standIn(kind standInRange, family cluster.Family, n int) netip.Addr {
	r := family.Range(f.standIns[kind])
	p, _ := prefixes.Nth(r, r.Addr().BitLen(), uint64(n)%prefixes.Count(r, r.Addr().BitLen()))
	return p.Addr()
}
