package ec2sim

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// facets are what filters can ask of a resource, by the filter's name.
type facets map[string][]string

func (f facets) with(tags map[string]string) facets {
	f["tag-key"] = slices.Collect(maps.Keys(tags))
	for key, value := range tags {
		f["tag:"+key] = []string{value}
	}
	return f
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".?")

// pass reports whether each filter has a value that matches.
func (f facets) pass(p params) (bool, error) {
	passed := true
	for i := 1; p.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name := p.Get(fmt.Sprintf("Filter.%d.Name", i))
		held, known := f[name]
		if !known && !strings.HasPrefix(name, "tag:") {
			return false, refuse("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		passed = passed && slices.ContainsFunc(p.list(fmt.Sprintf("Filter.%d.Value", i)), func(pattern string) bool {
			matcher, err := regexp.Compile("^" + wildcards.Replace(regexp.QuoteMeta(pattern)) + "$")
			return err == nil && slices.ContainsFunc(held, matcher.MatchString)
		})
	}
	return passed, nil
}

// page answers with the resources that pass the filters, as many as the request allows.
func page[T any](p params, name string, all []T, of func(T) facets, fields func(T) []element) ([]element, error) {
	var found []T
	for _, one := range all {
		if passed, err := of(one).pass(p); err != nil {
			return nil, err
		} else if passed {
			found = append(found, one)
		}
	}
	size, err := p.number("MaxResults")
	if err != nil || p.Has("MaxResults") && (size < 5 || size > 1000) {
		return nil, refuse("InvalidParameterValue", "MaxResults must be between 5 and 1000.")
	}
	from, err := p.number("NextToken")
	if err != nil {
		return nil, err
	}
	found = found[min(from, len(found)):]
	if size == 0 || size >= len(found) {
		return []element{set(name, found, fields)}, nil
	}
	return []element{set(name, found[:size], fields), text("nextToken", from+size)}, nil
}

func (c *Cloud) describeENIs(p params) ([]element, error) {
	enis := slices.DeleteFunc(c.seen(c.faults.lag.Describe), func(e *ENI) bool { return !c.visible(e) })
	if ids := p.list("NetworkInterfaceId"); len(ids) > 0 {
		if p.Has("MaxResults") {
			return nil, refuse("InvalidParameterCombination", "The parameter NetworkInterfaceIds cannot be used with the parameter MaxResults")
		}
		for _, id := range ids {
			if !slices.ContainsFunc(enis, func(e *ENI) bool { return e.ID == id }) {
				return nil, noENI(id)
			}
		}
		enis = slices.DeleteFunc(enis, func(e *ENI) bool { return !slices.Contains(ids, e.ID) })
	}
	slices.Reverse(enis) // EC2 promises no order
	return page(p, "networkInterfaceSet", enis, func(e *ENI) facets {
		return facets{
			"network-interface-id": {e.ID}, "subnet-id": {e.Subnet}, "vpc-id": {VPC}, "status": {e.status()}, "description": {e.Description},
			"mac-address": {e.MAC.String()}, "group-id": e.Groups, "attachment.instance-id": {e.Instance}, "attachment.attachment-id": {e.Attachment},
		}.with(e.Tags)
	}, c.describeENI)
}

func (e *ENI) status() string {
	if e.inUse() {
		return "in-use"
	}
	return "available"
}

func (c *Cloud) describeENI(e *ENI) []element {
	subnet, _ := c.subnet(e.Subnet) // the ENI was made in it
	ipv4 := e.Addresses(cluster.IPv4)
	fields := []element{
		text("networkInterfaceId", e.ID), text("subnetId", e.Subnet), text("vpcId", VPC), text("availabilityZone", subnet.Zone),
		text("description", e.Description), text("ownerId", Account), text("status", e.status()), text("macAddress", e.MAC),
		text("interfaceType", "interface"), text("sourceDestCheck", true), text("requesterManaged", false), tagSet(e.Tags),
		set("groupSet", e.Groups, func(id string) []element { return []element{text("groupId", id)} }),
		set("privateIpAddressesSet", ipv4, func(p netip.Prefix) []element {
			return []element{text("privateIpAddress", p.Addr()), text("primary", p == ipv4[0])}
		}),
		ranges("ipv4PrefixSet", "ipv4Prefix", e.Prefixes(cluster.IPv4)),
		ranges("ipv6AddressesSet", "ipv6Address", e.Addresses(cluster.IPv6)),
		ranges("ipv6PrefixSet", "ipv6Prefix", e.Prefixes(cluster.IPv6)),
	}
	if len(ipv4) > 0 {
		fields = append(fields, text("privateIpAddress", ipv4[0].Addr()))
	}
	if e.Instance != "" {
		fields = append(fields, group("attachment",
			text("attachmentId", e.Attachment), text("instanceId", e.Instance), text("deviceIndex", e.Device), text("networkCardIndex", 0),
			text("status", "attached"), text("attachTime", e.attached.UTC().Format(time.RFC3339)), text("deleteOnTermination", e.DeleteOnTermination)))
	}
	return fields
}

func tagSet(tags map[string]string) element {
	return set("tagSet", slices.Sorted(maps.Keys(tags)), func(key string) []element {
		return []element{text("key", key), text("value", tags[key])}
	})
}

func (c *Cloud) describeSubnets(p params) ([]element, error) {
	subnets := slices.Clone(c.config.Subnets)
	if ids := p.list("SubnetId"); len(ids) > 0 {
		for _, id := range ids {
			if _, err := c.subnet(id); err != nil {
				return nil, err
			}
		}
		subnets = slices.DeleteFunc(subnets, func(s Subnet) bool { return !slices.Contains(ids, s.ID) })
	}
	return page(p, "subnetSet", subnets, func(s Subnet) facets {
		ipv4, ipv6 := []string{cluster.IPv4.Range(s.CIDRs).String()}, []string{cluster.IPv6.Range(s.CIDRs).String()}
		return facets{
			"subnet-id": {s.ID}, "vpc-id": {VPC}, "availability-zone": {s.Zone}, "state": {"available"},
			"cidr-block": ipv4, "ipv6-cidr-block-association.ipv6-cidr-block": ipv6,
		}.with(s.Tags)
	}, func(s Subnet) []element {
		fields := []element{text("subnetId", s.ID), text("vpcId", VPC), text("availabilityZone", s.Zone), text("state", "available"), tagSet(s.Tags)}
		for _, r := range s.CIDRs {
			if r.Addr().Is4() {
				fields = append(fields, text("cidrBlock", r), text("availableIpAddressCount", strconv.FormatUint(c.room(r, nil), 10)))
			} else {
				fields = append(fields, group("ipv6CidrBlockAssociationSet",
					group("item", text("ipv6CidrBlock", r), group("ipv6CidrBlockState", text("state", "associated")))))
			}
		}
		return append(fields, text("ipv6Native", !cluster.IPv4.Range(s.CIDRs).IsValid()))
	})
}

func (c *Cloud) describeInstanceTypes(p params) ([]element, error) {
	var types []Instance
	for _, name := range p.list("InstanceType") {
		one := Instance{Type: name}
		one.ENIs, one.Addresses, _ = cluster.ENILimitsOf(name)
		for _, in := range c.instances {
			if in.Type == name {
				one = *in
			}
		}
		if one.ENIs == 0 {
			return nil, refuse("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", name)
		}
		types = append(types, one)
	}
	return page(p, "instanceTypeSet", types, func(in Instance) facets { return facets{"instance-type": {in.Type}} }, func(in Instance) []element {
		hypervisor := "nitro"
		if cluster.IsXen(in.Type) {
			hypervisor = "xen"
		}
		enis := text("maximumNetworkInterfaces", in.ENIs)
		return []element{text("instanceType", in.Type), text("hypervisor", hypervisor), group("networkInfo",
			enis, text("ipv4AddressesPerInterface", in.Addresses), text("ipv6AddressesPerInterface", in.Addresses), text("ipv6Supported", true),
			text("maximumNetworkCards", 1), text("defaultNetworkCardIndex", 0), group("networkCards", group("item", text("networkCardIndex", 0), enis)))}
	})
}
