package lab

import (
	"fmt"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// FindHost returns the pod or node of that name. "pod" and "node" stand for the
// first one, and "pod@POOL" and "node@POOL" for a pool's first. A workload is played by the first pod.
func FindHost(f *fleet.Fleet, name string) (fleet.Host, error) {
	var party cluster.Party
	if party.UnmarshalText([]byte(name)) == nil && party.Kind == cluster.WorkloadParty {
		w, err := f.Cluster.Manifests.Workload(party.Name)
		if err != nil {
			return fleet.Host{}, err
		}
		host, err := FindHost(f, f.Cluster.Manifests.Role(party).String())
		if host.Pod != nil {
			host.Workload = w
		}
		return host, err
	}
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
