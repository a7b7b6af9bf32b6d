package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fix"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/reach"
	"github.com/plumbline-cni/plumbline/internal/report"
)

// predict reads the files and plans stand-ins for the cluster that they describe.
func (a *app) predict(paths []string, podsPerNode int) ([]input.File, *reach.World, error) {
	collectEarly(40) // walks and trials of fixes leave much garbage, which would double a large cluster's memory
	files, err := a.read(paths)
	if err != nil {
		return nil, nil, err
	}
	w, err := predictFiles(files, podsPerNode)
	return files, w, err
}

// predictNetwork is predict for a command that needs no manifests, so the workloads that the spec names may be missing.
func (a *app) predictNetwork(paths []string) (*reach.World, error) {
	files, err := a.read(paths)
	if err != nil {
		return nil, err
	}
	c, err := input.Load(files)
	if err != nil {
		return nil, err
	}
	return check.Predict(c, fleet.PodsPerNode)
}

func predictFiles(files []input.File, podsPerNode int) (*reach.World, error) {
	c, err := input.Load(files)
	if err == nil {
		err = c.CheckWorkloads()
	}
	if err != nil {
		return nil, err
	}
	return check.Predict(c, podsPerNode)
}

func addFailOn(cmd *cobra.Command) *choice {
	failOn := &choice{string(check.Error), []string{string(check.Error), string(check.Warning)}}
	cmd.Flags().Var(failOn, "fail-on", "the least severity that exits 1: error or warning")
	return failOn
}

func checkCommand(a *app) *cobra.Command {
	var failOn *choice
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Predict every flow, and report those that are broken or unknown",
		Long: `Check walks a packet out and back for every flow that the cluster needs or
declares. It needs no cluster, no root and no cloud account. It exits 1 if it finds an error.
With --aws, the live VPC settles what the files leave unknown.
A fix is a patch that was tried on the model: save it, and give it as the last file.

` + filesHelp,
		Annotations: reporting(),
		Example:     "  plumbline check cluster.yaml\n  plumbline check kops.yaml routes.yaml -o html > report.html\n  tofu show -json plan.out | plumbline check -",
		RunE: func(_ *cobra.Command, paths []string) error {
			files, w, err := a.predict(paths, fleet.PodsPerNode)
			if err != nil {
				return err
			}
			result := check.Run(w)
			if err := fix.Offer(files, result); err != nil {
				return err
			}
			full := func() *report.Report { return report.OfCheck(w, result) }
			if err := a.emitReport(result, func(out io.Writer) { report.Check(out, result) }, full); err != nil {
				return err
			}
			if result.Has(check.Severity(failOn.value)) {
				return errNo
			}
			return nil
		},
	}
	failOn = addFailOn(cmd)
	return a.offerAWS(cmd)
}

func explainCommand(a *app) *cobra.Command {
	var flow fleet.Flow
	cmd := &cobra.Command{
		Use:   "explain FILE... --from A --to B",
		Short: "Show one flow's hops, the addresses at each, and the line that decided",
		Long: `Explain follows one flow out and back. A sender is pod, node, pod@POOL, node@POOL,
internet, control-plane, peer:NAME, or pod:NAMESPACE/NAME for a workload of the manifests.
A receiver is any of those, or neighbor, self, hostport, service, dns, metadata,
cloud:SERVICE or an IP address.
It exits 0 whatever the verdict.

` + filesHelp,
		Example: "  plumbline explain cluster.yaml --from pod --to internet\n  plumbline explain cluster.yaml manifests/ --from pod:shop/web --to pod:shop/db --port 5432",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if flow.From.Kind == "" || flow.To.Kind == "" {
				return errors.New("explain needs both ends of a flow\n\tfor example: --from pod --to internet")
			}
			if cmd.Flags().Changed("port") && (flow.Port < 1 || flow.Port > 65535) {
				return fmt.Errorf("--port cannot be %d\n\tuse a number from 1 to 65535", flow.Port)
			}
			_, w, err := a.predict(paths, fleet.PodsPerNode)
			if err != nil {
				return err
			}
			if err := w.Cluster.CheckFlow(flow.From, flow.To); err != nil {
				return err
			}
			primary := check.FamiliesFor(w.Cluster, flow.From, flow.To)[0]
			if flow.Family == "" {
				flow.Family = primary
			} else if flow.To.Kind == cluster.AddressParty && flow.Family != primary {
				return fmt.Errorf("%s is not an %s address\n\tleave --family out", flow.To, flow.Family.Title())
			}
			e := report.Explanation{Answer: w.Ask(flow), Steps: []reach.Step{}}
			if !e.Vacant() {
				e.Steps = w.Steps(e.Decisive().Conn)
			}
			return a.emit(e, func(out io.Writer) { report.Explain(out, e) })
		},
	}
	flags := cmd.Flags()
	flags.TextVar(&flow.From, "from", cluster.Party{}, "the `sender`")
	flags.TextVar(&flow.To, "to", cluster.Party{}, "the `receiver`")
	flags.Func("family", "the `family`, ipv4 or ipv6 (default: the pods' primary one)", func(word string) error {
		return flow.Family.UnmarshalText([]byte(word))
	})
	flags.IntVar(&flow.Port, "port", 0, "the destination port")
	flags.Func("protocol", "the `protocol`: tcp, udp or sctp (default: tcp, and udp to dns)", func(word string) error {
		return flow.Protocol.UnmarshalText([]byte(word))
	})
	offer(cmd, "protocol", func(*cobra.Command, []string) []string {
		return []string{string(cluster.TCP), string(cluster.UDP), string(cluster.SCTP)}
	})
	offerNames(cmd, "from", sendersOf)
	offerNames(cmd, "to", receiversOf)
	offer(cmd, "family", func(*cobra.Command, []string) []string { return []string{string(cluster.IPv4), string(cluster.IPv6)} })
	return a.offerAWS(cmd)
}
