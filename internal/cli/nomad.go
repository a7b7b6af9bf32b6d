package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/agent/nomad"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func nomadCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nomad",
		Short: "Look at a live Nomad cluster",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("nomad needs a command: fleet") },
	}
	cmd.AddCommand(nomadFleetCommand(a))
	return cmd
}

func nomadFleetCommand(a *app) *cobra.Command {
	var needs []string
	var varFile string
	cmd := &cobra.Command{
		Use:   "fleet [JOBFILE]",
		Short: "Show how the live clients differ, and which would break a job",
		Long: `Show how the clients' pod networks differ. With a job, in HCL or JSON, also say of each
client whether the job works there, breaks there, or is kept off it by the scheduler.
It then exits 1 if a client would break the job, or none can take it.

It changes nothing. Nomad is reached by NOMAD_ADDR, NOMAD_TOKEN and its TLS variables.`,
		Example: "  plumbline nomad fleet\n  plumbline nomad fleet loki.nomad.hcl\n  nomad job inspect loki | plumbline nomad fleet -",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 && (needs != nil || varFile != "") {
				return errors.New("--needs and --var-file are about a job\n\tname its file too")
			}
			needed, err := parseNeeds(needs)
			if err != nil {
				return err
			}
			if varFile != "" {
				paths = append(paths, varFile)
			}
			files, err := input.Read(paths, a.stdin)
			if err != nil {
				return err
			}
			api, err := nomad.Connect()
			if err != nil {
				return err
			}
			fleet, err := api.Fleet(cmd.Context())
			if err != nil {
				return err
			}
			if len(files) > 0 {
				var variables []byte
				if varFile != "" {
					variables = files[1].Data
				}
				job, err := api.ReadJob(cmd.Context(), files[0].Name, files[0].Data, variables)
				if err != nil {
					return err
				}
				fleet.Judge(job, needed)
			}
			if err := a.emit(fleet, fleet.Text); err != nil || fleet.Job == nil || fleet.Job.Sound() {
				return err
			}
			return errNo
		},
	}
	cmd.Flags().StringSliceVar(&needs, "needs", nil,
		"the job's `needs`, of "+strings.Join(needNames(), ", ")+" (default: hairpin if it maps a port)")
	cmd.Flags().StringVar(&varFile, "var-file", "", "a `file` with the values of the job's HCL variables")
	return cmd
}

func needNames() (names []string) {
	for _, key := range nomad.Needable() {
		names = append(names, string(key))
	}
	return append(names, "none")
}

// parseNeeds returns nil only if nothing was said.
func parseNeeds(names []string) (keys []agent.Key, err error) {
	if names != nil {
		keys = []agent.Key{}
	}
	for _, name := range names {
		if !slices.Contains(needNames(), name) {
			return nil, fmt.Errorf("--needs %q is not a capability\n\t%s", name, spelling.Hint(name, needNames()))
		}
		if name != "none" {
			keys = append(keys, agent.Key(name))
		}
	}
	return keys, nil
}

// connectNomad sets the configuration's Orchestrator.
func connectNomad(c *agent.Config) error {
	api, err := nomad.Connect()
	if err != nil {
		return err
	}
	if api.Unverified {
		c.Log.Warn("NOMAD_SKIP_VERIFY is set, so whoever answers at NOMAD_ADDR gets the token")
	}
	collectEarly(20) // the heap is small, so this costs little and keeps a pass's peak down
	c.Orchestrator = &nomad.Orchestrator{API: api, PoolGiven: c.Request.Pool != ""}
	return nil
}
