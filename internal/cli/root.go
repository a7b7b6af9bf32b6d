// Package cli holds the commands and their flags.
package cli

import (
	"bytes"
	"encoding/json"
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
	output         choice
}

// Main runs the command line and returns the exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, output: choice{"text", []string{"text", "json"}}}
	root := &cobra.Command{
		Use:     "plumbline",
		Short:   "Pod networking that you can check before you roll it out, and prove afterwards",
		Version: version.String(),

		SilenceUsage: true, SilenceErrors: true,
	}
	root.PersistentFlags().VarP(&a.output, "output", "o", "text or json")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\n\tsee %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(checkCommand(a), explainCommand(a), findingsCommand(a), nodeCommand(a))
	root.AddCommand(slices.Concat(labCommands(a), convertCommands(a), agentCommands(a), eksCommands(a), masqCommands(a))...)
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

// emit writes a command's result as JSON or as text, as the user asked.
func (a *app) emit(value any, text func(io.Writer)) error {
	var out bytes.Buffer
	if a.output.value == "json" {
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return fmt.Errorf("encode the result: %w", err)
		}
	} else {
		text(&out)
	}
	if _, err := out.WriteTo(a.stdout); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// needsFiles is the argument check of a command that reads a cluster.
func needsFiles(cmd *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return fmt.Errorf("%s needs a spec or a kOps manifest, or - for standard input\n\tsee %[1]s --help", cmd.CommandPath())
	}
	return nil
}
