package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func agentCommands(a *app) []*cobra.Command {
	return []*cobra.Command{agentCommand(a), nomadCommand(a)}
}

type agentFlags struct {
	config     agent.Config
	podCIDRs   []string
	manifests  []string
	kubernetes kubernetesFlags
}

func agentCommand(a *app) *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent FILE...",
		Short: "Keep this node set up, and tell the orchestrator what it can do",
		Long: `Set this node up as node up does, and keep it so: follow the files and the other
nodes, repair drift, and publish what the kernel really does as Nomad node
metadata or Kubernetes labels.

SIGHUP reads the files again at once. Stopping the agent removes nothing.
Nomad is reached by NOMAD_ADDR, NOMAD_TOKEN and its TLS variables.`,
		Example: `  plumbline agent /etc/plumbline/cluster.yaml
  plumbline agent cluster.yaml --members members.yaml`,
		Args: needsFiles,
		RunE: func(cmd *cobra.Command, paths []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends a pass that waits for the node's lock
			f.config.Reload = hangups(ctx)
			f.config.Log = slog.New(slog.NewTextHandler(a.stderr, nil))
			if a.output.value == "json" {
				f.config.Log = slog.New(slog.NewJSONHandler(a.stderr, nil))
			}
			if err := f.read(paths); err != nil {
				return err
			}
			return agent.Run(ctx, f.config)
		},
	}
	flags, c := cmd.Flags(), &f.config
	flags.StringVar(&c.Request.Pool, "pool", "", "this node's `pool` (default: the orchestrator's word, or the only one)")
	flags.StringVar(&c.MembersFile, "members", "", "a `file` that lists the nodes, in place of the orchestrator's list")
	flags.StringArrayVar(&f.manifests, "manifests", nil, "a `file` of NetworkPolicies, Namespaces and Pods, in place of Kubernetes's; repeat it for more")
	flags.StringSliceVar(&f.podCIDRs, "pod-cidr", nil, "this node's `block` of the pod ranges; repeat it for each family")
	flags.BoolVar(&c.Request.StandIn, "stand-in", false, "play another dataplane with ours, as the lab does")
	flags.Uint32Var(&c.Request.MarkMask, "mark-mask", plan.DefaultMarkMask, "the adjacent mark `bits` that ENI routing may use")
	flags.Lookup("mark-mask").DefValue = fmt.Sprintf("%#x", plan.DefaultMarkMask)
	flags.StringVar(&c.Listen, "listen", agent.DefaultListen, "the `address` for /healthz, /readyz and /metrics; empty for none")
	flags.DurationVar(&c.Resync, "resync", 0,
		fmt.Sprintf("the `time` between passes over the whole node (default %s, or more in a large cluster)", agent.DefaultResync))
	addDirFlags(cmd, &c.Request.Dirs)
	f.kubernetes.add(cmd)
	return cmd
}

// read completes the configuration from the files, the environment and the flags that need parsing.
func (f *agentFlags) read(paths []string) (err error) {
	c := &f.config
	if least := 100 * time.Millisecond; c.Resync != 0 && c.Resync < least {
		return fmt.Errorf("--resync %s is too short: give %s or more", c.Resync, least)
	}
	if c.Request.MarkMask == 0 {
		return fmt.Errorf("--mark-mask has no bits: write one like %#x", plan.DefaultMarkMask)
	}
	for _, text := range f.podCIDRs {
		block, err := prefixes.Parse(text)
		if err != nil {
			return fmt.Errorf("--pod-cidr %w", err)
		}
		c.Request.Blocks = append(c.Request.Blocks, block)
	}
	if c.Spec, err = agent.ReadSpec(paths); err != nil {
		return err
	}
	if len(f.manifests) > 0 {
		if c.Policies, err = enforce.ReadFiles(f.manifests); err != nil {
			return err
		}
		if !slices.ContainsFunc(c.Spec.Cluster.Nodes, func(p cluster.Pool) bool { return p.Pods.NetworkPolicy.V }) {
			c.Log.Warn("--manifests has no effect while pods.networkPolicy is off")
		}
	}
	if c.Spec.Cluster.Orchestrator.V == cluster.Nomad {
		return connectNomad(c)
	}
	return f.kubernetes.connect(c)
}

// hangups delivers SIGHUP until ctx ends.
func hangups(ctx context.Context) <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	context.AfterFunc(ctx, func() { signal.Stop(signals) })
	return signals
}
