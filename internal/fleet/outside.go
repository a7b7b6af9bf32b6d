package fleet

import (
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// PrivateRanges are those that nothing on the internet answers. The
// documentation ranges are not among them: in a spec they stand for public ones.
func PrivateRanges() []netip.Prefix {
	return prefixes.Must("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
		"192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3", "4000::/2", "8000::/1")
}

// IsPublic reports whether the internet can answer a.
func IsPublic(a netip.Addr) bool { return !prefixes.Contain(PrivateRanges(), a) }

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

// placeOutside gives addresses to all that isn't a node or a pod.
func (b *builder) placeOutside() {
	c := b.Cluster
	special := append(PrivateRanges(), prefixes.Must("192.0.2.0/24", "192.88.99.0/24", "198.51.100.0/24", "203.0.113.0/24",
		"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")...)
	b.internet = prefixes.Subtract(prefixes.Must("0.0.0.0/0", "::/0"), append(special, c.OwnRanges()...))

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
			if r, ok := prefixes.Free(spare, c.OwnRanges(), cluster.Pick(f, 24, 112)); ok {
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
func (f *Fleet) IsInternet(a netip.Addr) bool { return prefixes.Contain(f.internet, a) }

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
	return !slices.ContainsFunc(f.cuts, func(cut netip.Prefix) bool { return cut.Contains(a) != cut.Contains(b) })
}

// CloudAddr returns a cloud service's address: that of its interface endpoint, or else a public one.
func (f *Fleet) CloudAddr(service string, family cluster.Family) netip.Addr {
	if a := family.Addr(f.endpoints[service]); a.IsValid() {
		return a
	}
	// Services with a route of their own need addresses of their own; the others may share.
	number := uint64(slices.IndexFunc(f.Cluster.Network.Endpoints, func(e cluster.Endpoint) bool { return e.Name.V == service }) + 2)
	if number == 1 && service != "googleapis" {
		h := fnv.New32a()
		h.Write([]byte(service))
		number = 2048 + uint64(h.Sum32()%1024)
	}
	return f.standIn(cluster.Pick(family, "11.22.48.0/20", "2a11:22:48::/116"), number)
}

// NATAddr is the public address of the subnet's NAT gateway.
func (f *Fleet) NATAddr(s *cluster.Subnet) netip.Addr {
	i := slices.IndexFunc(f.Cluster.Network.Subnets, func(other cluster.Subnet) bool { return other.Name.V == s.Name.V })
	return f.standIn("11.22.64.0/20", uint64(i+1))
}

// PeerExitAddr is the public address behind which a peer lets others out to the internet.
func (f *Fleet) PeerExitAddr(name string, family cluster.Family) netip.Addr {
	i := slices.IndexFunc(f.Cluster.Network.Peers, func(p cluster.Peer) bool { return p.Name.V == name })
	return f.standIn(cluster.Pick(family, "11.22.80.0/20", "2a11:22:80::/116"), uint64(i+1))
}

func (f *Fleet) publicIP(node int) netip.Addr { return f.standIn("11.23.0.0/16", uint64(node+1)) }

// standIn returns the nth address of a public range, moved along until it is clear of the spec's own.
// The documentation ranges would not do: some dataplanes spare those from masquerade.
func (f *Fleet) standIn(preferred string, n uint64) netip.Addr {
	r := netip.MustParsePrefix(preferred)
	for range 80 {
		if !slices.ContainsFunc(f.cuts, func(cut netip.Prefix) bool { return cut.Bits() >= 8 && cut.Overlaps(r) }) {
			break
		}
		bytes := r.Addr().AsSlice()
		bytes[0]++
		a, _ := netip.AddrFromSlice(bytes)
		r = netip.PrefixFrom(a, r.Bits())
	}
	p, _ := prefixes.Nth(r, r.Addr().BitLen(), n%prefixes.Count(r, r.Addr().BitLen()))
	return p.Addr()
}
