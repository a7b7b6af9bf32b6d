package ec2sim

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// assign draws the addresses or prefixes of one family that the request counts.
func (c *Cloud) assign(e *ENI, f cluster.Family, p params) ([]netip.Prefix, error) {
	addresses, err := p.number(cluster.Pick(f, "SecondaryPrivateIpAddressCount", "Ipv6AddressCount"))
	if err != nil {
		return nil, err
	}
	delegated, err := p.number(cluster.Pick(f, "Ipv4PrefixCount", "Ipv6PrefixCount"))
	if err != nil {
		return nil, err
	}
	subnet, _ := c.subnet(e.Subnet) // the ENI was made in it
	r := f.Range(subnet.CIDRs)
	switch {
	case addresses+delegated == 0:
		return nil, nil
	case addresses > 0 && delegated > 0:
		return nil, refuse("InvalidParameterCombination", "A count of addresses and a count of prefixes cannot both be specified.")
	case !r.IsValid():
		return nil, refuse("InvalidParameterValue", "The subnet %s has no %s CIDR block.", e.Subnet, f)
	}
	// No instance type takes more than 64.
	limit := 64
	if in := c.instances[e.Instance]; in != nil {
		limit = in.Addresses
	}
	if e.slots(f)+addresses+delegated > limit {
		return nil, errTooMany
	}
	if addresses > 0 {
		return c.draw(e, r, r.Addr().BitLen(), addresses)
	}
	return c.draw(e, r, cluster.Pick(f, 28, 80), delegated)
}

var errTooMany = refuse("PrivateIpAddressLimitExceeded", "Number of private addresses will exceed limit.")

// slots counts against the instance type's limit, for which a prefix is one address.
func (e *ENI) slots(f cluster.Family) int { return len(e.Addresses(f)) + len(e.Prefixes(f)) }

func (c *Cloud) withinLimits(e *ENI) error {
	in := c.instances[e.Instance]
	if in == nil {
		return nil
	}
	for _, f := range cluster.Families() {
		if e.slots(f) > in.Addresses {
			return errTooMany
		}
		if len(e.Prefixes(f)) > 0 && cluster.IsXen(in.Type) {
			return refuse("InvalidParameterValue", "Prefixes are not supported on instance type %s.", in.Type)
		}
	}
	return nil
}

// grow returns what it added to the ENI, as an ENI that holds nothing else.
func (c *Cloud) grow(f cluster.Family, p params) (*ENI, error) {
	e, err := c.eni(p.Get("NetworkInterfaceId"))
	if err == nil {
		err = p.without("PrivateIpAddress", "Ipv4Prefix", "Ipv6Addresses", "Ipv6Prefix")
	}
	if err != nil {
		return nil, err
	}
	added, err := c.assign(e, f, p)
	if err != nil {
		return nil, err
	}
	if len(added) == 0 {
		return nil, refuse("MissingParameter", "Either addresses or a count of them must be specified.")
	}
	if err := c.withinLimits(e); err != nil {
		return nil, err
	}
	return &ENI{ID: e.ID, Assigned: added}, c.store(e)
}

func (c *Cloud) assignIPv4(p params) ([]element, error) {
	added, err := c.grow(cluster.IPv4, p)
	if err != nil {
		return nil, err
	}
	return []element{
		text("networkInterfaceId", added.ID),
		ranges("assignedPrivateIpAddressesSet", "privateIpAddress", added.Addresses(cluster.IPv4)),
		ranges("assignedIpv4PrefixSet", "ipv4Prefix", added.Prefixes(cluster.IPv4)),
	}, nil
}

func (c *Cloud) assignIPv6(p params) ([]element, error) {
	added, err := c.grow(cluster.IPv6, p)
	if err != nil {
		return nil, err
	}
	return []element{
		text("networkInterfaceId", added.ID),
		ranges("assignedIpv6Addresses", "", added.Addresses(cluster.IPv6)),
		ranges("assignedIpv6PrefixSet", "", added.Prefixes(cluster.IPv6)),
	}, nil
}

// shrink returns what it took from the ENI, as an ENI that holds nothing else.
func (c *Cloud) shrink(id string, names []string) (*ENI, error) {
	e, err := c.eni(id)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, refuse("MissingParameter", "Either addresses or prefixes must be specified.")
	}
	taken := &ENI{ID: id}
	for _, name := range names {
		i := slices.IndexFunc(e.Assigned, func(p netip.Prefix) bool { return spell(p) == name })
		if i < 0 {
			return nil, refuse("InvalidParameterValue", "Some of the specified addresses are not assigned to interface %s", id)
		}
		if i == 0 && e.Assigned[0].Addr().Is4() {
			return nil, refuse("InvalidParameterValue", "The primary IP address of an interface cannot be unassigned.")
		}
		taken.Assigned = append(taken.Assigned, e.Assigned[i])
		e.Assigned = slices.Delete(e.Assigned, i, i+1)
	}
	return taken, c.store(e)
}

func (c *Cloud) unassignIPv4(p params) ([]element, error) {
	_, err := c.shrink(p.Get("NetworkInterfaceId"), append(p.list("PrivateIpAddress"), p.list("Ipv4Prefix")...))
	return done, err
}

func (c *Cloud) unassignIPv6(p params) ([]element, error) {
	taken, err := c.shrink(p.Get("NetworkInterfaceId"), append(p.list("Ipv6Addresses"), p.list("Ipv6Prefix")...))
	if err != nil {
		return nil, err
	}
	return []element{
		text("networkInterfaceId", taken.ID),
		ranges("unassignedIpv6Addresses", "", taken.Addresses(cluster.IPv6)),
		ranges("unassignedIpv6PrefixSet", "", taken.Prefixes(cluster.IPv6)),
	}, nil
}

// spell writes a single address with no length, as EC2 does.
func spell(p netip.Prefix) string {
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return p.String()
}

// ranges lists each range as an item's field, or as the item's own text if field is empty.
func ranges(name, field string, list []netip.Prefix) element {
	items := group(name)
	for _, p := range list {
		item := text("item", spell(p))
		if field != "" {
			item = group("item", text(field, spell(p)))
		}
		items.Children = append(items.Children, item)
	}
	return items
}
