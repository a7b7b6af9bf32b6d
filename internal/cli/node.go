package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

func nodeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Set this machine up as a node, show it, or take it down",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("node needs a command: up, down, status, discover or install")
		},
	}
	cmd.AddCommand(nodeUpCommand(a), nodeDownCommand(a), nodeStatusCommand(a))
	cmd.AddCommand(append(installCommands(a), discoverCommands(a)...)...)
	return cmd
}

type nodeUpFlags struct {
	request  node.Request
	members  string
	podCIDRs []string
	markMask string
	kubelet  questionFlags
}

func nodeUpCommand(a *app) *cobra.Command {
	var f nodeUpFlags
	cmd := &cobra.Command{
		Use:   "up FILE...",
		Short: "Apply this node's plan, tell the kubelet, and write the CNI file",
		Long: `Apply this node's plan, store it, install the plugin, and then write the CNI file.

On Kubernetes it also gives the kubelet its DNS address, max pods and node IP,
found as by node discover. With another dataplane that is all it does.

A second run changes nothing. Masquerade, hairpin and routing change under
running pods; a change that needs them replaced is refused while they run.`,
		Example: `  plumbline node up cluster.yaml --members members.yaml
  plumbline node up cluster.yaml --pod-cidr 10.244.3.0/24 --dry-run`,
		Args: needsFiles,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := f.read(paths, a.stdin); err != nil {
				return err
			}
			question, err := f.kubelet.question(cmd)
			if err != nil {
				return err
			}
			f.request.Kubelet = &question
			return a.undiscovered(a.tellOutcome(node.Up(cmd.Context(), f.request)))
		},
	}
	cmd.Flags().BoolVar(&f.request.DryRun, "dry-run", false, "print the plan and change nothing")
	cmd.Flags().BoolVar(&f.request.StandIn, "stand-in", false, "play another dataplane with ours, as the lab does")
	f.add(cmd)
	return cmd
}

// add declares the flags that say which node this is, and where its files are.
func (f *nodeUpFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.request.Pool, "pool", "", "this node's `pool` (default: its member's, or the only one)")
	flags.StringVar(&f.members, "members", "", "a `file` that lists the nodes, as [{name, pool, addresses, podCIDRs}]")
	flags.StringSliceVar(&f.podCIDRs, "pod-cidr", nil, "this node's `block` of the pod ranges; repeat it for each family")
	flags.StringVar(&f.markMask, "mark-mask", fmt.Sprintf("%#x", plan.DefaultMarkMask), "the adjacent mark `bits` that ENI routing may use")
	addDirFlags(cmd, &f.request.Dirs)
	addKubeletFlags(cmd, &f.request.Dirs)
	f.kubelet.add(cmd)
}

// read completes the request from the files and from the flags that need parsing.
func (f *nodeUpFlags) read(paths []string, stdin io.Reader) error {
	mask, err := strconv.ParseUint(f.markMask, 0, 32)
	if err != nil || mask == 0 {
		return fmt.Errorf("--mark-mask %q is not a mask: write one like %#x", f.markMask, plan.DefaultMarkMask)
	}
	f.request.MarkMask = uint32(mask)
	for _, text := range f.podCIDRs {
		block, err := prefixes.Parse(text)
		if err != nil {
			return fmt.Errorf("--pod-cidr %w", err)
		}
		f.request.Blocks = append(f.request.Blocks, block)
	}
	specs := len(paths)
	if f.members != "" {
		paths = append(paths, f.members)
	}
	files, err := input.Read(paths, stdin)
	if err != nil {
		return err
	}
	if f.request.Description, err = input.Describe(files[:specs]); err != nil {
		return err
	}
	for _, file := range files[specs:] {
		members, err := spec.ReadMembers(file.Name, file.Data)
		if err != nil {
			return err
		}
		f.request.Members = append([]plan.Member{}, members...) // an empty list is still a list
	}
	return nil
}

func nodeDownCommand(a *app) *cobra.Command {
	var dirs node.Dirs
	var force bool
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Remove what node up set up",
		Long:  "Remove the CNI file, and then Plumbline's links, routes, rules, stored plan and kubelet settings. It is refused while pods run.",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.tellOutcome(node.Down(dirs, force))
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "go ahead while pods run, which cuts them off")
	addDirFlags(cmd, &dirs)
	addKubeletFlags(cmd, &dirs)
	return cmd
}

func addDirFlags(cmd *cobra.Command, dirs *node.Dirs) {
	flags := cmd.Flags()
	flags.StringVar(&dirs.State, "state-dir", node.DefaultStateDir, "the `directory` for the stored plan")
	flags.StringVar(&dirs.Run, "run-dir", node.DefaultRunDir, "the `directory` for leases")
	flags.StringVar(&dirs.CNIConf, "cni-conf-dir", "",
		fmt.Sprintf("the `directory` for the CNI file (default %q, on Nomad %q)", node.KubernetesConfDir, node.NomadConfDir))
	flags.StringVar(&dirs.CNIBin, "cni-bin-dir", node.DefaultBinDir, "the `directory` for the plugin")
	flags.StringVar(&dirs.HostRoot, "host-root", "",
		"the `directory` whose etc and run get the files that prepare the system for ENIs (default \"/\", unless another directory is given)")
}

func addKubeletFlags(cmd *cobra.Command, dirs *node.Dirs) {
	flags := cmd.Flags()
	flags.StringVar(&dirs.Kubelet, "kubelet-dir", "",
		fmt.Sprintf("the `directory` for the kubelet's drop-in (default %q, unless another directory is given)", node.DefaultKubeletDir))
	flags.StringVar(&dirs.KubeletEnv, "kubelet-env-file", "",
		"the `file` that sets KUBELET_EXTRA_ARGS (default: kubelet.env in a given --kubelet-dir, else the kubelet package's)")
}

// tellOutcome reports what was done, which matters most when failure cut it short.
func (a *app) tellOutcome(outcome *node.Outcome, failure error) error {
	a.tell("warning:", outcome.Warnings)
	a.tell("note:", outcome.Notes)
	if failure != nil {
		for _, change := range outcome.Changes {
			fmt.Fprintln(a.stderr, "before the error:", change)
		}
		return failure
	}
	return a.emit(outcome, func(w io.Writer) {
		switch {
		case outcome.PlanText != "":
			fmt.Fprint(w, report.Plain(outcome.PlanText))
		case len(outcome.Changes) == 0:
			fmt.Fprintln(w, "nothing changed")
		default:
			fmt.Fprintln(w, strings.Join(outcome.Changes, "\n"))
		}
	})
}
