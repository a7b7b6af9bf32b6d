package lab

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
)

// nameFamilies adds an input that gives the nodes' pods the families of the prediction, where that took both
// from the subnets. A bare ENI has no addresses to discover them from, so the agent would get IPv4 alone.
func (l *lab) nameFamilies(nodes []*fleet.Node) error {
	type pool struct {
		Name string `json:"name"`
		Pods struct {
			Families []cluster.Family `json:"families"`
		} `json:"pods"`
	}
	var pools []pool
	for _, n := range nodes {
		p, families := pool{Name: n.Pool.Name.V}, n.Pool.Pods.Families
		if families.Origin == cluster.Default && len(families.Items) > 1 && !slices.ContainsFunc(pools, func(o pool) bool { return o.Name == p.Name }) {
			p.Pods.Families = families.Values()
			pools = append(pools, p)
		}
	}
	if pools == nil {
		return nil
	}
	data, err := json.Marshal(struct {
		APIVersion string `json:"apiVersion"`
		Nodes      []pool `json:"nodes"`
	}{"plumbline/v1", pools})
	if err != nil {
		return err
	}
	path := filepath.Join(l.dir, "families.json")
	l.inputs = append(l.inputs, path)
	return os.WriteFile(path, data, 0o644)
}
