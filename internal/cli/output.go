package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/plumbline-cni/plumbline/internal/report"
)

// The values of --output. Every command has the plain ones.
var (
	plainOutputs = []string{"text", "json"}
	allOutputs   = []string{"text", "json", "sarif", "github", "markdown", "html"}
)

// reporting annotates a command that has all the outputs.
func reporting() map[string]string { return map[string]string{"outputs": "all"} }

func outputsOf(cmd *cobra.Command) []string {
	if cmd.Annotations["outputs"] == "all" {
		return allOutputs
	}
	return plainOutputs
}

// checkOutput refuses an output that the command lacks, before the command does anything.
func (a *app) checkOutput(cmd *cobra.Command, _ []string) error {
	if has := outputsOf(cmd); !slices.Contains(has, a.output.value) {
		return fmt.Errorf("%s has no %s output\n\tuse -o %s; the others are for check, diff and lab", cmd.CommandPath(), a.output.value, strings.Join(has, " or -o "))
	}
	return nil
}

// colored reports whether text on standard output is to have colours.
func (a *app) colored() bool {
	if a.color.value != "auto" {
		return a.color.value == "always"
	}
	// Of Windows's consoles, only Windows Terminal is sure to take escape sequences unasked.
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == "" {
		return false
	}
	file, ok := a.stdout.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// emit writes a command's result as JSON or as text, as the user asked.
func (a *app) emit(value any, text func(io.Writer)) error {
	return a.write(func(out io.Writer) error {
		if a.output.value == "json" {
			return encodeJSON(out, value)
		}
		if a.colored() {
			out = report.Colored{Writer: out}
		}
		text(out)
		return nil
	})
}

// emitReport is emit for a command that has all the outputs.
func (a *app) emitReport(value any, text func(io.Writer), full func() *report.Report) error {
	if slices.Contains(plainOutputs, a.output.value) {
		return a.emit(value, text)
	}
	dir, _ := os.Getwd() // without it, paths stay as they were given
	return a.write(func(out io.Writer) error {
		switch r := full(); a.output.value {
		case "sarif":
			return encodeJSON(out, r.SARIF(dir))
		case "github":
			r.GitHub(out, dir)
		case "markdown":
			r.Markdown(out)
		default:
			return r.HTML(out)
		}
		return nil
	})
}

// write sends a result to standard output whole, or not at all.
func (a *app) write(result func(io.Writer) error) error {
	var out bytes.Buffer
	if err := result(&out); err != nil {
		return fmt.Errorf("encode the result: %w", err)
	}
	if _, err := out.WriteTo(a.stdout); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

func encodeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
