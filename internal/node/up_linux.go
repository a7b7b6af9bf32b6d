package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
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
	// Where no pool is ours, it does not matter which one this node is in.
	if r.Pool != "" || slices.ContainsFunc(c.Nodes, isOurs) {
		if err := s.locate(); err != nil {
			return err
		}
	}
	if !isOurs(*s.pool) {
		out.note("the dataplane is %s, so this node's networking is left to it", s.pool.Pods.Dataplane.V)
		return nil
	}
	want, err := s.plan(ctx)
	if err != nil {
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
	config, err := conflistFile(&s.pool.Pods, want, dirs, out)
	if err != nil {
		return err
	}
	if r.DryRun {
		out.Plan, out.PlanText = want, fmt.Sprintf("%s\n%s:\n%s", datapath.Describe(want), config.path, config.data)
		return nil
	}
	if err := apply(want, config, dirs, out); err != nil {
		return err
	}
	if first := firstNetwork(dirs.CNIConf); first != conflistName && c.Orchestrator.V == cluster.Kubernetes {
		out.note("the runtime takes the first file in %s, which is %s; remove it unless it delegates to %s",
			dirs.CNIConf, first, conflistName)
	}
	return nil
}

func apply(want *plan.Node, config file, dirs Dirs, out *Outcome) error {
	plugin, err := pluginFile(dirs.CNIBin)
	if err != nil {
		return err
	}
	files := slices.DeleteFunc([]file{plugin, config}, file.current)
	obstacles := []error{checkWritable(dirs.State, "--state-dir"), checkWritable(dirs.Run, "--run-dir")}
	for _, f := range files {
		obstacles = append(obstacles, f.checkWritable())
	}
	if err := errors.Join(obstacles...); err != nil {
		return err
	}

	changes, err := host.Up(host.Dirs{State: dirs.State, Run: dirs.Run}, want)
	out.Changes = append(out.Changes, changes...)
	if err != nil {
		return err
	}
	out.Notes = append(out.Notes, datapath.Unreachable(want)...)
	for _, f := range files {
		if err := f.write(); err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
		out.changed("wrote %s", f.path)
	}
	return nil
}
