package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// secondLook is the pause before what a starting or ending pod could explain is looked at again.
const secondLook = time.Second

// Examine inspects the calling thread's network namespace, and the node's files. The findings are not yet ranked.
func Examine(ctx context.Context, r *Request) (*Result, error) {
	first := gatherer{Request: r, facts: &facts{}}
	first.spec, first.kernel = r.Cluster, first.readKernelBuild()
	if err := first.readNode(); err != nil {
		return nil, err
	}
	asked := len(first.gaps)
	if err := first.askKubelet(ctx); err != nil {
		return nil, err
	}
	first.planSpec(ctx)
	findings, suspects := judge(first.facts, nil)
	if len(suspects) > 0 {
		time.Sleep(secondLook)
		second := gatherer{Request: r, facts: &facts{settled: first.settled, gaps: first.gaps[asked:]}}
		if err := second.readNode(); err != nil {
			return nil, err
		}
		findings, _ = judge(second.facts, suspects)
	}
	return &Result{Findings: findings}, nil
}

type gatherer struct {
	*Request
	*facts
}

// read notes a gap if there is an error, and reports whether all went well.
func (g *gatherer) read(what string, err error) bool {
	if err != nil {
		g.gaps = append(g.gaps, gap{what, err})
	}
	return err == nil
}

// inRoot returns where a path of the system's is.
func (g *gatherer) inRoot(path string) string {
	return filepath.Join(cmp.Or(g.Dirs.HostRoot, "/"), path)
}

// readNode fails only if there are no links or routes to judge anything by.
func (g *gatherer) readNode() error {
	g.readConfDirs()
	g.readOurs()
	g.readStores()
	g.readRules()
	if err := g.readNetwork(); err != nil {
		return fmt.Errorf("read this node's network: %w", err)
	}
	g.readPlugins()
	return nil
}

// stateDirs finds our state by the flags, or else where the node's CNI files and its drop-in say that it is.
func (g *gatherer) stateDirs() host.Dirs {
	dirs := host.Dirs{State: g.Dirs.State, Run: g.Dirs.Run}
	for _, file := range g.networks() {
		for _, p := range file.plugins {
			if p.Type == netconf.PluginName {
				dirs.State, dirs.Run = cmp.Or(dirs.State, p.StateDir), cmp.Or(dirs.Run, p.RunDir)
			}
		}
	}
	for _, dir := range g.PluginDirs() {
		if installed, err := host.ReadInstallation(dir); g.read("the drop-in's settings", err) {
			dirs.State, dirs.Run = cmp.Or(dirs.State, installed.StateDir), cmp.Or(dirs.Run, installed.RunDir)
		}
	}
	full, err := node.Dirs{State: dirs.State, Run: dirs.Run}.For(cluster.Kubernetes)
	g.read(ourState, err)
	return host.Dirs{State: full.State, Run: full.Run}
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (g *gatherer) readOurs() {
	g.ours.Dirs = g.stateDirs()
	if isMissing(g.ours.Dirs.State) && isMissing(g.ours.Dirs.Run) {
		return
	}
	view, err := host.Look(g.ours.Dirs)
	if !g.read(ourState, err) {
		return
	}
	if g.ours = *view; view.Unlocked {
		g.read("the node at rest", host.ErrBusy)
	}
	var state datapath.State
	for _, n := range view.Networks {
		state.Plans = append(state.Plans, n.Plan)
	}
	for _, pod := range view.Pods {
		if pod.Live && pod.Network != "" {
			state.Pods = append(state.Pods, &pod.Pod)
		}
	}
	kernel, err := datapath.Open()
	if err == nil {
		defer kernel.Close()
		g.lacking, err = kernel.Lacking(state)
	}
	g.read("Plumbline's routes", err)
}

// askKubelet runs discovery only where there is a kubelet to hold it against. It fails on bad input alone.
func (g *gatherer) askKubelet(ctx context.Context) (err error) {
	if g.spec != nil && g.spec.Orchestrator.V != cluster.Kubernetes {
		return nil
	}
	told, err := node.Told(g.Dirs)
	if !g.read("the kubelet's settings", err) {
		return nil
	}
	if g.told = told; told == nil {
		if given := g.Kubelet.Given; g.Kubelet.Any() || given.ClusterDNS.Known() || given.NodeIP.Known() || g.Dirs.Kubelet+g.Dirs.KubeletEnv != "" {
			g.read("the kubelet's settings", errors.New("no kubelet runs here, and its files were not found: name them with --kubelet-dir and --kubelet-env-file"))
		}
		return nil
	}
	var description *cluster.Description
	name := g.Pool
	if g.spec != nil {
		if pool, err := g.findPool(); err == nil {
			description, name = &g.Description, pool.Name.V
		}
	}
	g.discovered, err = node.Discover(ctx, description, name, *g.Kubelet)
	if g.discovered == nil && g.Kubelet.Any() {
		return err
	} else if g.discovered == nil {
		g.read("what the kubelet should be told", err)
	}
	return nil
}

func (g *gatherer) findPool() (*cluster.Pool, error) {
	name := g.Pool
	for _, m := range g.Members {
		for _, a := range m.Addresses {
			if g.holder(a) != nil {
				name = cmp.Or(name, m.Pool)
			}
		}
	}
	return g.spec.Pool(name)
}

// planSpec does what `node up --dry-run` would. Unless it is told otherwise, the node keeps the blocks that it has.
func (g *gatherer) planSpec(ctx context.Context) {
	if g.spec == nil {
		return
	}
	pool, err := g.findPool()
	if !g.read("the node against the spec", err) {
		return
	}
	g.pool = pool
	have := g.managed()
	if have == nil || !pool.Pods.Dataplane.V.Profile().Ours {
		return
	}
	r := g.Request.Request
	r.DryRun, r.Enforced, r.Dirs.State, r.Dirs.Run = true, true, g.ours.Dirs.State, g.ours.Dirs.Run
	if g.hasMembers = r.Members != nil; !g.hasMembers && len(r.Blocks) == 0 && pool.Pods.Addresses.V.HasBlocks() && have.Network.Addresses.HasBlocks() {
		r.Blocks = blocksOf(&have.Network)
		ranges := stated(pool.Pods.CIDRs)
		if len(ranges) > 0 && (len(prefixes.Subtract(r.Blocks, ranges)) > 0 || len(cluster.FamiliesOf(r.Blocks)) != len(pool.Pods.Families.Items)) {
			g.refusal = cluster.Problem{
				Pos: pool.Pods.CIDRs.Pos, Remedy: "drain the node, and run `plumbline node up` with its new blocks",
				Message: fmt.Sprintf("its blocks (%s) are not one of each family's within %s", prefixes.Join(r.Blocks), prefixes.Join(ranges)),
			}
			return
		}
	}
	// Discovery has been run, and need only say which link the kubelet goes by.
	if r.Kubelet = nil; g.discovered != nil {
		question := *g.Kubelet
		question.Access, question.Given = discover.Access{}, g.discovered.Settings
		r.Kubelet = &question
	}
	outcome, err := node.Up(ctx, r)
	if g.want, g.refusal = outcome.Plan, err; g.want != nil {
		file, _ := netconf.For(&pool.Pods, &g.want.Network, r.Dirs.State) // the dry run has just made it
		g.wantFile = file.Data
	}
}
