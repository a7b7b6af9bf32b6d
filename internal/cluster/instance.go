package cluster

import (
	_ "embed" // for the table of limits
	"fmt"
	"strings"
)

//go:embed eni-limits.tsv
var eniLimits string

// An instance is a row of the table of limits.
type instance struct {
	enis, addresses int
	hypervisor      string
}

// instanceLimits looks an EC2 instance type up. The table is searched as text,
// so that a program that never asks pays nothing at start.
func instanceLimits(instanceType string) (instance, bool) {
	_, row, found := strings.Cut(eniLimits, "\n"+strings.ToLower(instanceType)+"\t")
	if !found {
		return instance{}, false
	}
	var i instance
	_, err := fmt.Sscanf(row, "%d\t%d\t%d\t%s", &i.enis, &i.addresses, new(int), &i.hypervisor)
	return i, err == nil
}

// ENILimitsOf returns how many ENIs an EC2 instance type takes, and how many IPv4 addresses each, if the type is listed.
func ENILimitsOf(instanceType string) (enis, addresses int, listed bool) {
	i, listed := instanceLimits(instanceType)
	return i.enis, i.addresses, listed
}

// HasPrefixes reports whether the pool's ENIs get prefixes, which EC2 gives to no Xen instance.
func (p *Pool) HasPrefixes() bool {
	if !p.PrefixDelegation.V || !p.InstanceType.IsSet() {
		return p.PrefixDelegation.V
	}
	return !IsXen(p.InstanceType.V)
}

// IsXen reports whether an EC2 instance type is listed as running on Xen.
func IsXen(instanceType string) bool {
	i, _ := instanceLimits(instanceType)
	return i.hypervisor == "xen"
}

// PodENIs is how many of a node's ENIs hold pods, if that is known.
func (p *Pool) PodENIs() (int, bool) {
	if len(p.PodSubnets.Items) > 0 {
		return p.ENIs.Count.V - 1, p.ENIs.Count.Known()
	}
	return p.ENIs.Count.V, p.ENIs.Count.Known()
}

// ENICapacity is how many pod addresses a node's ENIs hold, if that is known.
func (p *Pool) ENICapacity() (int, bool) {
	enis, known := p.PodENIs()
	perENI := p.ENIs.Addresses.V - 1
	if p.HasPrefixes() {
		perENI *= 16
	}
	return enis * perENI, known && p.ENIs.Addresses.Known()
}
