package cluster

import (
	_ "embed" // for the table of limits
	"fmt"
	"strings"
)

//go:embed eni-limits.tsv
var eniLimits string

// instanceLimits looks an EC2 instance type up. The table is searched as text,
// so that a program that never asks pays nothing at start.
func instanceLimits(instanceType string) (enis, addresses int, ok bool) {
	_, row, found := strings.Cut(eniLimits, "\n"+strings.ToLower(instanceType)+"\t")
	if !found {
		return 0, 0, false
	}
	_, err := fmt.Sscanf(row, "%d\t%d", &enis, &addresses)
	return enis, addresses, err == nil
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
	if p.PrefixDelegation.V {
		perENI *= 16
	}
	return enis * perENI, known && p.ENIs.Addresses.Known()
}
