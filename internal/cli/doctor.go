package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/doctor"
)

func doctorCommand(a *app) *cobra.Command {
	var f nodeUpFlags
	var probing probeFlags
	var failOn *choice
	cmd := &cobra.Command{
		Use:   "doctor [FILE...]",
		Short: "Find the faults of this node, whichever CNI it runs",
		Long: `Doctor reads this node's firewall, sysctls, links, routes, leases, CNI files and
kubelet settings, and names each fault's culprit and remedy. It changes nothing,
and needs root to see everything. It exits 1 if it finds an error.

Given the spec and flags of node up, it also shows how the node differs from them.
With --probe it then attaches short-lived pods, and tries real connections.`,
		Example: `  plumbline doctor
  plumbline doctor cluster.yaml --fail-on warning -o json
  plumbline doctor --probe --to 10.0.0.1:443`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			request, err := f.doctorRequest(cmd, paths, a.stdin)
			if err := errors.Join(err, probing.read(cmd)); err != nil {
				return err
			}
			result, err := doctor.Examine(cmd.Context(), request)
			if err != nil {
				return err
			}
			all, failure := probing.run(cmd, request, result)
			result.Rank(request)
			if err := errors.Join(a.emit(all, all.write), failure); err != nil {
				return err
			}
			if result.Has(check.Severity(failOn.value)) {
				return errNo
			}
			return nil
		},
	}
	failOn = addFailOn(cmd)
	f.add(cmd)
	probing.add(cmd)
	cmd.Flag("cni-conf-dir").Usage = "the runtime's `directory` of CNI files (default: Kubernetes's and Nomad's)"
	cmd.Flag("cni-bin-dir").Usage = "the runtime's `directories` of plugins, parted by colons; unless given, other usual ones count too"
	cmd.Flag("host-root").Usage = "the `directory` that holds the system's boot, lib/modules and var/lib/cni (default \"/\")"
	return cmd
}

// doctorRequest leaves empty the directories that were not given, since the node's own files may name them.
func (f *nodeUpFlags) doctorRequest(cmd *cobra.Command, paths []string, stdin io.Reader) (*doctor.Request, error) {
	question, err := f.kubelet.question(cmd)
	if err != nil {
		return nil, err
	}
	f.request.Kubelet = &question
	dirs := &f.request.Dirs
	for name, dir := range map[string]*string{"state-dir": &dirs.State, "run-dir": &dirs.Run, "cni-bin-dir": &dirs.CNIBin} {
		if !cmd.Flags().Changed(name) {
			*dir = ""
		}
	}
	if len(paths) == 0 {
		if f.request.Pool != "" || f.members != "" || len(f.podCIDRs) > 0 {
			return nil, errors.New("--pool, --members and --pod-cidr have no use without a spec\n\tgive the files that node up was given")
		}
		return &doctor.Request{Request: f.request}, nil
	}
	if err := f.read(paths, stdin); err != nil {
		return nil, err
	}
	c, err := cluster.Resolve(f.request.Description)
	if err == nil {
		err = check.KnownIgnores(c.Ignore)
	}
	if err == nil && f.request.Pool != "" {
		_, err = c.Pool(f.request.Pool)
	}
	return &doctor.Request{Request: f.request, Cluster: c}, err
}
