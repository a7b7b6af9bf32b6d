package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Up makes this node match the request. A second call changes nothing.
func Up(ctx context.Context, r Request) (*Outcome, error) {
	out := newOutcome()
	return out, up(ctx, r, out)
}

func up(ctx context.Context, r Request, out *Outcome) error {
	c, err := cluster.Resolve(r.Description)
	if err != nil {
		return err
	}
	isOurs := func(pool cluster.Pool) bool { return r.StandIn || pool.Pods.Dataplane.V.Profile().Ours }
	s := survey{Request: r, out: out, cluster: c, pool: &c.Nodes[0]}
	h, err := s.findKubelet()
	if err != nil {
		return err
	}
	// Where no pool is ours and no kubelet is told, it does not matter which one this node is in.
	if r.Pool != "" || h != nil || slices.ContainsFunc(c.Nodes, isOurs) {
		if err := s.locate(); err != nil {
			return err
		}
	}
	if err := h.ask(ctx, &s); err != nil {
		return err
	}
	defer h.tell(out)
	if !isOurs(*s.pool) {
		out.note("the dataplane is %s, so this node's networking is left to it", s.pool.Pods.Dataplane.V)
		return s.onlyKubelet(h)
	}
	want, err := s.plan(ctx)
	if errors.Is(err, errBare) && h != nil && s.pool.Allocates() {
		// The kubelet must start before the agent can.
		out.note("no ENI has an address for pods yet, so this node's networking is left to the agent")
		if err := s.onlyKubelet(h); err != nil {
			return err
		}
		return s.onlyHost(ctx)
	}
	if err != nil {
		return err
	}
	if err := s.checkLocalRoutes(want); err != nil {
		return err
	}
	confDir := KubernetesConfDir
	if c.Orchestrator.V == cluster.Nomad {
		confDir = NomadConfDir
	}
	dirs, err := r.Dirs.complete(confDir)
	if err != nil {
		return err
	}
	place := netconf.Place(c, &s.pool.Pods)
	config, err := conflistFile(&s.pool.Pods, want, dirs, place, out)
	if err != nil {
		return err
	}
	forKubelet, err := h.files(&s, want)
	if err != nil {
		return err
	}
	forHost, err := s.preparation()
	if err != nil {
		return err
	}
	if r.DryRun {
		out.Plan, out.PlanText = want, fmt.Sprintf("%s\n%s:\n%s", datapath.Describe(want), config.path, config.data)
		out.PlanText += forHost.describe()
		if h != nil {
			out.PlanText += "\n" + h.describe(forKubelet)
		}
		return nil
	}
	stale, err := misplaced(dirs, place)
	if err != nil {
		return err
	}
	if err := apply(ctx, want, forHost, forKubelet, config, dirs, out); err != nil {
		return err
	}
	for _, path := range stale {
		if err := removeConflist(path); err != nil {
			return err
		}
		out.changed("removed %s", path)
	}
	if c.Orchestrator.V == cluster.Kubernetes {
		noteRival(dirs.CNIConf, place, out)
	}
	return nil
}

func (s *survey) onlyKubelet(h *handOver) error {
	files, err := h.files(s, nil)
	if err != nil || h == nil {
		return err
	}
	if s.DryRun {
		s.out.PlanText = h.describe(files)
		return nil
	}
	files = slices.DeleteFunc(files, file.current)
	if err := checkAll(files); err != nil {
		return err
	}
	return writeAll(files, s.out)
}

func apply(ctx context.Context, want *plan.Node, forHost preparation, forKubelet []file, config file, dirs Dirs, out *Outcome) error {
	plugin, err := pluginFile(dirs.CNIBin)
	if err != nil {
		return err
	}
	files := slices.DeleteFunc(append(forKubelet, plugin, config), file.current)
	if err := errors.Join(checkWritable(dirs.State, "--state-dir"), checkWritable(dirs.Run, "--run-dir"), checkAll(files)); err != nil {
		return err
	}

	changes, err := host.Up(host.Dirs{State: dirs.State, Run: dirs.Run}, want)
	out.Changes = append(out.Changes, changes...)
	if err != nil {
		return err
	}
	out.Notes = append(out.Notes, datapath.Unreachable(want)...)
	if err := forHost.apply(ctx, out); err != nil {
		return err
	}
	return writeAll(files, out)
}

func checkAll(files []file) error {
	var obstacles []error
	for _, f := range files {
		obstacles = append(obstacles, f.checkWritable())
	}
	return errors.Join(obstacles...)
}

func writeAll(files []file, out *Outcome) error {
	for _, f := range files {
		if err := f.write(); err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
		out.changed("wrote %s", f.path)
	}
	return nil
}
