// Package cli holds the commands and their flags.
package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// The exit codes.
const (
	exitFine      = 0
	exitNo        = 1 // errors found, or a disagreement
	exitCannotRun = 2 // bad input or usage too
)

// errNo is the error of a command that ran, and whose answer is no. It has said why already.
var errNo = errors.New("the answer is no")

// An app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	output, color  choice
	live           liveFlags
}

// Main runs the command line and returns the exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, output: choice{"text", allOutputs}, color: choice{"auto", []string{"auto", "always", "never"}}}
	root := &cobra.Command{
		Use:     "plumbline",
		Short:   "Pod networking that you can check before you roll it out, and prove afterwards",
		Version: version.String(),

		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: a.checkOutput,
	}
	root.PersistentFlags().VarP(&a.output, "output", "o", "text or json; for check, diff and lab also sarif, github, markdown or html")
	root.PersistentFlags().Var(&a.color, "color", "auto (on a terminal, unless NO_COLOR is set), always or never")
	offer(root, "output", func(cmd *cobra.Command, _ []string) []string { return outputsOf(cmd) })
	offer(root, "color", func(*cobra.Command, []string) []string { return a.color.words })
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\n\tsee %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(checkCommand(a), explainCommand(a), diffCommand(a), findingsCommand(a), nodeCommand(a), doctorCommand(a), versionCommand(a))
	root.AddCommand(slices.Concat(labCommands(a), convertCommands(a), agentCommands(a), eksCommands(a), masqCommands(a))...)
	root.AddCommand(probeInsideCommand(a))
	offerChoices(root)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	switch err := root.Execute(); {
	case err == nil:
		return exitFine
	case errors.Is(err, errNo):
		return exitNo
	default:
		fmt.Fprintln(stderr, report.Plain(err.Error()))
		return exitCannotRun
	}
}

// filesHelp tells of the files of a command that reads a cluster.
const filesHelp = `The files merge in order, and - is standard input. Each is recognised by its content: a
spec, a kOps manifest, a Terraform or OpenTofu plan or state (show -json), cilium-config
or Cilium's Helm values, the aws-node DaemonSet, ip-masq-agent's configuration, EKS user
data, a Nomad client's HCL, or a CNI configuration. Kubernetes manifests beside them, or
folders of those, add workloads and their NetworkPolicies.`

// needsFiles is the argument check of a command that reads a cluster.
func needsFiles(cmd *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return fmt.Errorf("%s needs a spec or another tool's file, or - for standard input\n\tsee %[1]s --help", cmd.CommandPath())
	}
	return nil
}
