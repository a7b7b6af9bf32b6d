package lab

import (
	"fmt"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// FindHost returns the pod or node of that name. "pod" and "node" stand for the
// first one, and "pod@POOL" and "node@POOL" for a pool's first.
func FindHost(f *fleet.Fleet, name string) (fleet.Host, error) {
	names := []string{"pod", "node"}
	for _, n := range f.Nodes {
		hosts := []fleet.Host{fleet.NodeHost(n)}
		for _, p := range n.Pods {
			hosts = append(hosts, fleet.PodHost(p))
		}
		for _, h := range hosts {
			if kind := string(h.Kind); name == h.String() || name == kind || name == kind+"@"+n.Pool.Name.V {
				return h, nil
			}
			names = append(names, h.String())
		}
	}
	return fleet.Host{}, fmt.Errorf("the lab has no pod or node %q: %s", name, spelling.Hint(name, names))
}
