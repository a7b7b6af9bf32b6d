package node

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// An Identity is who this node is, as [Up] would find it.
type Identity struct {
	Pool *cluster.Pool
	// Links has the primary one first. It and NodeIPs are empty where the links alone don't settle them.
	Links   []plan.Link
	NodeIPs []netip.Addr
}

// Identify finds this node's links and addresses as one of the pool. It contacts nothing.
func Identify(c *cluster.Cluster, pool string) (Identity, error) {
	s := survey{Request: Request{Pool: pool}, out: newOutcome(), cluster: c}
	if err := s.locate(); err != nil {
		return Identity{}, err
	}
	id := Identity{Pool: s.pool}
	// Up may ask the cloud besides, and says what is wrong if that is not enough.
	if id.Links, _ = discover.PrimaryFirst(s.links, s.hints()); len(id.Links) > 0 {
		id.NodeIPs, _ = plan.ChooseNodeIPs(s.pool, id.Links)
	}
	return id, nil
}

// For fills in the defaults that [Up] would use with the orchestrator.
func (d Dirs) For(o cluster.Orchestrator) (Dirs, error) {
	if o == cluster.Nomad {
		return d.complete(NomadConfDir)
	}
	return d.complete(KubernetesConfDir)
}

// Installed reports what keeps a runtime from calling the plugin, if anything does. The directories must be filled in.
func (d Dirs) Installed() error {
	plugin := filepath.Join(d.CNIBin, pluginName)
	if info, err := os.Stat(plugin); err != nil || !info.Mode().IsRegular() || info.Mode()&0o100 == 0 {
		return fmt.Errorf("%s is missing, or not a program", plugin)
	}
	for _, place := range netconf.Places() {
		if data, err := os.ReadFile(filepath.Join(d.CNIConf, place)); err == nil && netconf.PointsAt(data, d.State) {
			return nil
		}
	}
	return fmt.Errorf("%s is missing, or does not point at the plan in %s", filepath.Join(d.CNIConf, netconf.FileName), d.State)
}
