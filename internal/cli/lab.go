package cli

import (
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/lab"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/report"
)

const mostPodsPerNode = 250

func labCommands(a *app) []*cobra.Command {
	var request lab.Request
	terminal := lab.Terminal{In: a.stdin, Out: a.stdout, Err: a.stderr}
	cmd := &cobra.Command{
		Use:   "lab FILE...",
		Short: "Build the cluster out of namespaces, and hold real packets against the prediction",
		Long: `Lab builds the described network out of Linux namespaces, with no link to this
machine's network. Its nodes run the real node up, and the real plugin attaches its
pods. It needs no root, and leaves nothing behind. It exits 1 if any flow does
not do as check predicts; a flow that is dropped as predicted agrees.

` + filesHelp,
		Annotations: reporting(),
		Example:     "  plumbline lab cluster.yaml\n  plumbline lab cluster.yaml --shell pod@workers",
		Args:        needsFiles,
		RunE: func(_ *cobra.Command, paths []string) error {
			w, err := a.prepareLab(paths, &request)
			if err != nil {
				return err
			}
			if request.Shell != "" { // Ctrl-C is the shell's
				signal.Notify(make(chan os.Signal, 1), os.Interrupt)
			}
			result, err := lab.Run(request, terminal)
			if err != nil {
				return err
			}
			full := func() *report.Report { return report.OfLab(w, check.Run(w), result) }
			if err := a.emitReport(result, func(out io.Writer) { report.Lab(out, result) }, full); err != nil {
				return err
			}
			if !result.Agrees() {
				return errNo
			}
			return nil
		},
	}
	cmd.Flags().IntVar(&request.PodsPerNode, "pods-per-node", fleet.PodsPerNode, "how many pods each node gets; all are probed")
	cmd.Flags().StringVar(&request.Shell, "shell", "", "before probing, open a shell in this `pod` or node: pod, node, pod@POOL, pod:NAMESPACE/NAME, or a name like workers-1/pod-2")
	offerNames(cmd, "shell", hostsOf)
	inside := &cobra.Command{
		Use: lab.InsideCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return lab.Inside(terminal) },
	}
	return []*cobra.Command{cmd, inside}
}

// prepareLab reads the request's files, and finds all that is wrong with the input before anything is built.
func (a *app) prepareLab(paths []string, request *lab.Request) (*reach.World, error) {
	if n := request.PodsPerNode; n < 1 || n > mostPodsPerNode {
		return nil, fmt.Errorf("--pods-per-node cannot be %d\n\tuse a number from 1 to %d", n, mostPodsPerNode)
	}
	files, w, err := a.predict(paths, request.PodsPerNode)
	if err != nil {
		return nil, err
	}
	if len(w.Shortages) > 0 && (request.PodsPerNode > fleet.PodsPerNode || len(w.Nodes) == 0) {
		return nil, cluster.Problems(w.Shortages).Err()
	}
	if request.Shell != "" {
		_, err = lab.FindHost(w.Fleet, request.Shell)
	}
	request.Files = files
	return w, err
}
