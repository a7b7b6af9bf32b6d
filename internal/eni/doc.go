// Package eni keeps a node's pool of pod addresses filled from EC2.
//
// The allocator has a goroutine of its own, and makes one EC2 call at a time. It offers its ENIs to the
// agent's loop, which puts them in the node's plan, from which the plugin takes addresses.
//
// EC2's reads lag behind its writes, and the agent may die at any moment. So a ledger on disk records
// each intention before the call, and outweighs a read on whatever changed lately. An address leaves in
// this order: the pool closes it, no lease is found under the node's lock, the plan drops it, EC2 takes
// it back. After that only the answer to a request for addresses can open it again, never a read.
package eni

// The tags that the allocator writes or obeys.
const (
	// InstanceTag holds the ID of the instance whose agent created the ENI.
	InstanceTag = "plumbline.cni/instance"
	// UnmanagedTag, or the VPC CNI's NoManageTag, with the value true, keeps the agent off an ENI.
	UnmanagedTag = "plumbline.cni/unmanaged"
	NoManageTag  = "node.k8s.amazonaws.com/no_manage"
)
