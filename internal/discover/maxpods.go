package discover

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

const (
	// KubeletMaxPods is the kubelet's own limit, above which only the user goes.
	KubeletMaxPods = 110
	// hostNetworkPods is how many of a node's pods are taken to need no address.
	hostNetworkPods = 2
)

// findMaxPods goes by what the node's addresses hold. instanceType is the metadata service's.
func (f *finder) findMaxPods(instanceType string) {
	pool := f.pool
	withoutFile := !pool.MaxPods.IsSet()
	if pool.Pods.Addresses.V != cluster.AWSENI && (!withoutFile || f.ClusterName == "") {
		if !withoutFile && pool.Pods.Addresses.Known() {
			f.MaxPods.Or(Found[int]{pool.MaxPods.V, fmt.Sprintf("what fits the pool's addresses, at most %d", KubeletMaxPods)})
		}
		return
	}
	by := "the pool's enis"
	if pool.ENIs.Count.Origin != cluster.Written {
		if instanceType != "" && pool.InstanceType.IsSet() && instanceType != pool.InstanceType.V {
			f.warn("instanceType is %s, as given by %s, but this instance is a %s", pool.InstanceType.V, placeOf(pool.InstanceType.Source), instanceType)
		}
		pool.InstanceType = cluster.DefaultAt(cmp.Or(pool.InstanceType.V, instanceType), pool.Pos)
		enis, addresses, listed := cluster.ENILimitsOf(pool.InstanceType.V)
		if !listed {
			return
		}
		pool.ENIs.Count, by = cluster.DefaultAt(enis, pool.Pos), "the ENI limits of "+pool.InstanceType.V
		if !pool.ENIs.Addresses.Known() {
			pool.ENIs.Addresses = cluster.DefaultAt(addresses, pool.Pos)
		}
	}
	// The VPC CNI gives IPv6 pods nothing but prefixes.
	if withoutFile && f.IPFamily.Value == cluster.IPv6 {
		pool.PrefixDelegation.V = true
	}
	if held, known := pool.ENICapacity(); known {
		f.fit(held, by)
	}
}

// FitBlock holds max pods against the node's own block of pod addresses.
func (a *Answer) FitBlock(block netip.Prefix) {
	if size := block.Addr().BitLen() - block.Bits(); block.Addr().Is4() && size < 20 {
		if !a.maxPodsGiven {
			a.MaxPods = Found[int]{}
		}
		a.fit(max(1<<size-3, 0), "the block "+block.String()) // less the base, gateway and broadcast addresses
	}
}

// fit sets max pods for a node that holds so many pods' addresses, or warns of a given limit that is higher.
func (a *Answer) fit(held int, by string) {
	fits := held + hostNetworkPods
	if a.MaxPods.Value > fits {
		a.Warnings = append(a.Warnings, fmt.Sprintf("maxPods is %d, as given by %s, but only %d fit %s", a.MaxPods.Value, a.MaxPods.Source, fits, by))
	}
	if fits > KubeletMaxPods {
		fits, by = KubeletMaxPods, fmt.Sprintf("%s, at most %d", by, KubeletMaxPods)
	}
	a.MaxPods.Or(Found[int]{fits, by})
}
