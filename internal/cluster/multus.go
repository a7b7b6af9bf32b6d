package cluster

import "slices"

// UnderMultus reports whether the runtime calls Multus for these pods, and Multus their dataplane.
func (c *Cluster) UnderMultus(pods *Pods) bool {
	return c.Orchestrator.V == Kubernetes && slices.Contains(pods.Alongside.Values(), Multus)
}
