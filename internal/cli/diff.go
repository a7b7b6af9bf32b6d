package cli

import (
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/diff"
	"github.com/plumbline-cni/plumbline/internal/fix"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/report"
)

func diffCommand(a *app) *cobra.Command {
	var old, next, common []string
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show the flows that a change, or its rollout, would alter",
		Long: `Diff lists the flows whose verdict or source changes, and walks the rollout, when
old and new nodes run side by side. It says which changes need nodes or pods replaced.
It exits 1 if the change or the rollout breaks a flow, and not for what was broken before.

` + filesHelp,
		Example: `  plumbline diff before.yaml after.yaml
  git show main:kops.yaml | plumbline diff - kops.yaml --with routes.yaml
  plumbline diff --old cluster.yaml --new cluster.yaml --new patch.yaml`,
		Annotations: reporting(),
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 2 && len(old)+len(next) == 0:
				old, next = args[:1], args[1:]
			case len(args) > 0 || len(old) == 0 || len(next) == 0:
				return errors.New("diff needs two versions\n\tgive OLD and NEW; or, for sides of several files, --old FILE and --new FILE for each")
			}
			if slices.Equal(old, []string{"-"}) && slices.Equal(next, old) {
				return errors.New("standard input cannot be both versions\n\tgive one of them as a file")
			}
			return nil
		},
		RunE: func(*cobra.Command, []string) error {
			return a.diff(slices.Concat(old, common), slices.Concat(next, common))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&old, "old", nil, "a `file` of the old version, in place of OLD; repeat it for several")
	flags.StringArrayVar(&next, "new", nil, "a `file` of the new version, in place of NEW; repeat it for several")
	flags.StringArrayVar(&common, "with", nil, "a `file` to merge over both versions; repeat it for several")
	return cmd
}

func (a *app) diff(oldPaths, newPaths []string) error {
	// A path on both sides is read once, as it may be a pipe.
	paths := slices.Compact(slices.Sorted(slices.Values(slices.Concat(oldPaths, newPaths))))
	read, err := input.ReadEach(paths, a.stdin)
	if err != nil {
		return err
	}
	filesOf := func(side []string) []input.File {
		files := make([][]input.File, len(side))
		for i, path := range side {
			files[i] = read[slices.Index(paths, path)]
		}
		return input.Join(files...)
	}
	var versions [2]diff.Version
	for i, side := range [][]string{oldPaths, newPaths} {
		w, err := predictFiles(filesOf(side), fleet.PodsPerNode)
		if err != nil {
			return err
		}
		versions[i] = diff.Version{World: w, Checked: check.Run(w)}
	}
	old, next := versions[0], versions[1]
	if err := fix.Offer(filesOf(newPaths), next.Checked); err != nil {
		return err
	}
	result := diff.Compare(old, next)
	err = a.emitReport(result, func(out io.Writer) { report.Diff(out, result) }, func() *report.Report { return report.OfDiff(next.Cluster, result) })
	if err == nil && result.Breaks() {
		return errNo
	}
	return err
}
