// Package eks reads the user data of EKS nodes, to work out what a node would
// take its cluster to be, and writes nodeadm's NodeConfig.
package eks

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
)

// Formats lists what the package reads.
func Formats() []convert.Format {
	return []convert.Format{{
		Name:   "EKS user data (a bootstrap.sh call, NodeConfig, MIME or Bottlerocket's TOML)",
		IsFile: isUserData, IsDocument: isNodeConfig, Together: true, Read: read,
	}}
}

// ReadUserData reads user data that stands inside another file, as it is given to EC2. Every position is at.
// User data holds secrets, so nothing that it returns repeats any, and what cannot be read only leaves DNS unknown.
func ReadUserData(data []byte, at cluster.Pos, around Around) Node {
	var problems cluster.Problems
	u := newUserData(at, &problems)
	if t, ok := u.unpack(shell.Text{Body: string(data), Start: at, Packed: true}); ok {
		u.read(t)
	}
	var n Node
	switch b := u.boot(); {
	case len(problems) > 0:
		if !around.Managed {
			n.dnsUnknown(at)
		}
		n.assume("The user data at %s cannot be read; check it as a file of its own to see why.", at)
	case b != nil:
		n = b.node(around)
	}
	return n
}

// read takes each file for a node's user data. Bare NodeConfigs are merged over the ones before them.
func read(sources []convert.Source) convert.Reading {
	var r convert.Reading
	var all []*userData
	for _, s := range sources {
		start := cluster.Pos{File: s.File, Line: 1, Column: 1}
		if s.Root == nil || len(all) == 0 || len(all[len(all)-1].configs) == 0 {
			all = append(all, newUserData(start, &r.Problems))
		}
		if u := all[len(all)-1]; s.Root == nil {
			u.read(shell.Text{Body: string(s.Data), Start: start})
		} else {
			u.configs = append(u.configs, field.Root(s.Root, &r.Problems))
		}
	}
	var boots []*boot
	for _, u := range all {
		if b := u.boot(); b != nil {
			boots = append(boots, b)
		} else if !slices.ContainsFunc(r.Problems, func(p cluster.Problem) bool { return p.Pos.File == u.pos.File }) {
			r.Problems.Addf(u.pos, "EKS user data calls /etc/eks/bootstrap.sh or holds a NodeConfig; where a managed node group adds that, leave the file out",
				"nothing in this script or user data starts an EKS node")
		}
	}
	if len(boots) == 0 {
		return r
	}
	r.Description.Pos = all[0].pos
	r.Fallback.Name = boots[0].name
	r.Fallback.Network.Provider = cluster.DefaultAt(cluster.AWS, boots[0].pos)
	r.Settle = func(others cluster.Description) cluster.Description {
		d := cluster.Description{Pos: all[0].pos}
		for _, b := range boots {
			d = cluster.Merge(d, b.describe(others))
		}
		return d
	}
	return r
}

// describe gives the node's settings to the pool that its labels name, or else to every pool.
func (b *boot) describe(others cluster.Description) cluster.Description {
	around := surroundings(others)
	n := b.node(around)
	d := cluster.Description{Remarks: n.Remarks, Assumptions: n.Assumptions}
	pool := cluster.Pool{Pos: b.pos, ClusterDNS: n.ClusterDNS, MaxPods: n.MaxPods}
	for _, other := range others.Nodes {
		if b.group != "" && other.Name.V == b.group {
			pool.Name = other.Name
		}
	}
	d.Nodes = []cluster.Pool{pool}
	for _, other := range others.Nodes {
		around.InstanceType = other.InstanceType.V
		limit := b.node(around).MaxPods
		// Where pods have a range of their own, the ENIs' formula is only a ceiling that no node is meant to reach.
		overlay := others.Pods.CIDRs.Known() || other.Pods.CIDRs.Known()
		if limit == pool.MaxPods || overlay || other.MaxPods.IsSet() || pool.Name.IsSet() && pool.Name != other.Name {
			continue
		}
		if other.Name == pool.Name {
			d.Nodes[0].MaxPods = limit
		} else {
			d.Nodes = append(d.Nodes, cluster.Pool{Name: other.Name, MaxPods: limit})
		}
	}
	b.believe(&d, others, around)
	return d
}

func surroundings(d cluster.Description) Around {
	a := Around{VPC: d.Network.CIDRs.Values(), Services: d.Services.CIDRs.Values()}
	if len(cluster.IPv4.Ranges(a.VPC)) == 0 {
		for _, s := range d.Network.Subnets {
			a.VPC = append(a.VPC, s.CIDRs.Values()...)
		}
	}
	for _, pods := range allPods(d) {
		if families := append(pods.Families.Values(), cluster.FamiliesOf(pods.CIDRs.Values())...); len(families) > 0 && len(a.Services) == 0 {
			a.Family = families[0]
			break
		}
	}
	return a
}

func allPods(d cluster.Description) []cluster.Pods {
	all := []cluster.Pods{d.Pods}
	for _, p := range d.Nodes {
		all = append(all, p.Pods)
	}
	return all
}

// believe takes the node's word for the cluster where no other file gives or contradicts it.
func (b *boot) believe(d *cluster.Description, others cluster.Description, around Around) {
	if !slices.ContainsFunc(allPods(others), func(p cluster.Pods) bool { return p.Dataplane.IsSet() || p.Addresses.IsSet() || p.CIDRs.Known() }) {
		d.Pods.Pos, d.Pods.Dataplane = b.pos, cluster.DefaultAt(cluster.OtherDataplane, b.pos)
		d.Pods.Addresses = field.Unknown[cluster.AddressSource](b.pos)
	}
	family := b.family
	if b.services.IsSet() {
		family = field.Following(b.services.Source, cluster.FamilyOf(b.services.V.Addr()))
	}
	lacksFamily := func(s cluster.Subnet) bool {
		return len(s.CIDRs.Items) > 0 && !s.Range(family.V).IsValid() && !slices.Contains(s.Unnumbered.Values(), family.V)
	}
	switch {
	case !family.IsSet() || len(around.Services) > 0 || around.Family != "" && around.Family != family.V:
	case around.Family == "" && slices.ContainsFunc(others.Network.Subnets, lacksFamily):
	case b.services.IsSet():
		d.Services.Pos, d.Services.CIDRs = b.services.Pos, field.ListOf(b.services)
		d.Assumptions = append(slices.Clip(d.Assumptions), "The service range in the user data is the cluster's; the node does not check that.")
	case around.Family == "":
		d.Pods.Families = field.ListOf(family)
	}
}
