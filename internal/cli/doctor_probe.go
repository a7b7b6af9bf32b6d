package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/doctor"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/probe"
	"github.com/plumbline-cni/plumbline/internal/report"
)

type probeFlags struct {
	on      bool
	to, as  []string
	request probe.Request
}

func (f *probeFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "probe", false, "also attach two short-lived pods through the node's CNI file, and try the flows within the node")
	flags.StringArrayVar(&f.to, "to", nil, "have the probe's pod connect to this `address:port` too, by TCP; repeat it for more")
	flags.StringVar(&f.request.Network, "network", "", "the `name` of the network to probe (default: that of the first CNI file)")
	flags.StringArrayVar(&f.as, "as-pod", nil, "have the probe's pod pass for this `namespace/name`, a Pod that never runs; repeat it for the neighbor")
	flags.DurationVar(&f.request.Timeout, "probe-timeout", probe.DefaultTimeout, "how long each of the probe's connections may take")
}

// read refuses bad flags before anything is done.
func (f *probeFlags) read(cmd *cobra.Command) error {
	for _, name := range []string{"to", "network", "as-pod", "probe-timeout"} {
		if cmd.Flags().Changed(name) && !f.on {
			return fmt.Errorf("--%s is for the probe\n\tadd --probe", name)
		}
	}
	if t := f.request.Timeout; t <= 0 || t > time.Minute {
		return fmt.Errorf("--probe-timeout cannot be %s\n\tgive a time of at most a minute, such as %s", t, probe.DefaultTimeout)
	}
	for _, text := range f.to {
		to, err := probe.ParseTarget(text)
		if err != nil {
			return fmt.Errorf("--to %w", err)
		}
		if !slices.Contains(f.request.To, to) {
			f.request.To = append(f.request.To, to)
		}
	}
	for _, text := range f.as {
		name, err := probe.ParsePodName(text)
		if err != nil {
			return fmt.Errorf("--as-pod %w", err)
		}
		if len(f.request.As) == 2 || slices.Contains(f.request.As, name) {
			return errors.New("--as-pod takes one Pod for each of the probe's two pods\n\tgive it once or twice, with different names")
		}
		f.request.As = append(f.request.As, name)
	}
	return nil
}

// A probed node is doctor's result, and the probe's if there was one.
type probed struct {
	*doctor.Result
	Probe *probe.Result `json:"probe,omitempty"`
}

// run must follow the inspection, as an ADD may repair what that would find. An error leaves the findings worth telling.
func (f *probeFlags) run(cmd *cobra.Command, asked *doctor.Request, found *doctor.Result) (probed, error) {
	if !f.on {
		return probed{Result: found}, nil
	}
	r, dirs := f.request, asked.Dirs
	r.RunDir, r.BinDirs, r.ConfDirs = dirs.Run, asked.PluginDirs(), []string{dirs.CNIConf}
	if dirs.CNIConf == "" {
		r.ConfDirs = []string{node.KubernetesConfDir, node.NomadConfDir}
	}
	if c := asked.Cluster; c != nil {
		if r.Hairpin = hairpinIntent(c, asked.Pool); c.Orchestrator.V == cluster.Nomad {
			slices.Reverse(r.ConfDirs)
		}
	}
	told, err := probe.Run(cmd.Context(), r)
	found.Findings = append(found.Findings, told.Findings...)
	return probed{found, told.Result}, err
}

// hairpinIntent is what the spec says. That a dataplane has hairpin off by default is nobody's choice.
func hairpinIntent(c *cluster.Cluster, poolName string) probe.Intent {
	if slices.ContainsFunc(c.Expect, func(e cluster.Expectation) bool {
		return e.To.V.Kind == cluster.SelfParty && e.Verdict.V == cluster.Dropped
	}) {
		return probe.Declined
	}
	pool, _ := c.Pool(poolName) // without one, the node's own settings decide
	if pool == nil {
		return ""
	}
	if hairpin := pool.Pods.Hairpin; hairpin.Known() && hairpin.Origin == cluster.Written {
		return probe.IntentOf(hairpin.V)
	}
	return ""
}

func (p probed) write(w io.Writer) {
	if r := p.Probe; r != nil && len(r.Flows) > 0 {
		report.Table(w, [][]string{{"NETWORK", "FILE", "POD", "NEIGHBOR"}, {r.Network, r.File, cell(r.Pod), cell(r.Neighbor)}})
		rows := [][]string{{"FROM", "TO", "FAMILY", "DIALED", "OUTCOME", "SEEN AS"}}
		for _, f := range r.Flows {
			dialed, outcome, seen := "-", string(f.Outcome), ""
			if f.Dialed.IsValid() {
				dialed = f.Dialed.String()
			}
			if f.Source.IsValid() {
				seen = f.Source.String()
			}
			if f.SeenAs != "" {
				seen = fmt.Sprintf("%s (%s)", f.SeenAs, f.Source)
			}
			rows = append(rows, []string{string(f.From), string(f.To), string(f.Family), dialed, outcome, cmp.Or(seen, "-"), f.Reason})
		}
		if rows[0] = append(rows[0], ""); slices.ContainsFunc(r.Flows, func(f probe.Flow) bool { return f.Reason != "" }) {
			rows[0][6] = "WHY"
		}
		fmt.Fprintln(w)
		report.Table(w, rows)
		fmt.Fprintln(w)
	}
	report.Doctor(w, p.Findings)
}

func probeInsideCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: probe.InsideCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return probe.Inside(a.stdin, a.stdout) },
	}
}
