package cluster

// Assemble makes a cluster of parts that are resolved already, such as the pools of two versions.
// It fills in and checks nothing, so every name that the parts refer to must be among them.
func Assemble(d Description) *Cluster {
	c := &Cluster{Description: d, subnets: map[string]*Subnet{}}
	for i := range c.Network.Subnets {
		c.subnets[c.Network.Subnets[i].Name.V] = &c.Network.Subnets[i]
	}
	return c
}
