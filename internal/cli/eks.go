package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/plumbline-cni/plumbline/internal/bootstrap"
	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func eksCommands(a *app) []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "eks",
		Short: "Join this instance to an EKS cluster",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("eks needs a command: bootstrap") },
	}
	cmd.AddCommand(bootstrapCommand(a))
	return []*cobra.Command{cmd}
}

func bootstrapCommand(a *app) *cobra.Command {
	var options bootstrap.Options
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "bootstrap CLUSTER [bootstrap.sh's flags]",
		Short: "Stand in for bootstrap.sh, and discover what its flags leave out",
		Long: `Join this instance to an EKS cluster, asking the cluster for what is not given.

On an image with nodeadm it writes the whole NodeConfig and runs nodeadm; the
user data must then hold no NodeConfig. On an older image it calls bootstrap.sh.

It takes every flag of bootstrap.sh, and the variables that stand in for them.
These are discovered when they are left out:

  --apiserver-endpoint URL   --b64-cluster-ca BASE64    --ip-family FAMILY
  --service-ipv4-cidr CIDR   --service-ipv6-cidr CIDR   --dns-cluster-ip ADDRESSES`,
		Example: `  plumbline eks bootstrap shop
  plumbline eks bootstrap shop --apiserver-endpoint "$ENDPOINT" --b64-cluster-ca "$CA" --ip-family ipv6`,
		// The script's flags go to it as they are, those that we don't know too.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, words []string) error {
			words, ours := bootstrap.Separate(words, ownFlags(cmd))
			if err := cmd.Flags().Parse(ours); err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if options.Timeout <= 0 {
				return fmt.Errorf("--timeout %s leaves no time: write one like 2m", options.Timeout)
			}
			call, err := bootstrap.Parse(words, os.Getenv)
			if err != nil {
				return err
			}
			plan, err := bootstrap.Prepare(cmd.Context(), call, options)
			a.tell("warning:", plan.Warnings)
			if err == nil && !dryRun {
				err = plan.Run(cmd.Context(), a.stderr)
			}
			if err != nil {
				return a.undiscovered(err)
			}
			return a.emit(plan, func(w io.Writer) { printBootstrap(w, plan, dryRun) })
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "print the files and the command, and change nothing")
	flags.DurationVar(&options.Timeout, "timeout", bootstrap.DefaultTimeout, "the longest that discovery may take")
	flags.StringVar(&options.Root, "root", "", "the `directory` that holds the image's /etc and /usr (default \"/\")")
	return cmd
}

// ownFlags tells, for each spelling of the command's flags, whether a value follows it.
func ownFlags(cmd *cobra.Command) map[string]bool {
	own := map[string]bool{}
	cmd.Flags().AddFlagSet(cmd.InheritedFlags())
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		own["--"+f.Name] = f.NoOptDefVal == ""
		if f.Shorthand != "" {
			own["-"+f.Shorthand] = f.NoOptDefVal == ""
		}
	})
	return own
}

func printBootstrap(w io.Writer, plan *bootstrap.Plan, dryRun bool) {
	for _, row := range plan.Rows() {
		if row.Source != "" {
			fmt.Fprintf(w, "%s is %s (%s)\n", row.Setting, row.Value, report.Plain(row.Source))
		}
	}
	files := func(files []bootstrap.File) {
		for _, f := range files {
			if dryRun {
				fmt.Fprintf(w, "would write %s:\n%s", report.Plain(f.Path), report.Plain(f.Content))
			} else {
				fmt.Fprintln(w, "wrote", report.Plain(f.Path))
			}
		}
	}
	files(plan.Files)
	if dryRun {
		words := make([]string, len(plan.Command))
		for i, word := range plan.Command {
			words[i] = spelling.ShellWord(word)
		}
		fmt.Fprintln(w, "would run", report.Plain(strings.Join(words, " ")))
	} else {
		fmt.Fprintln(w, "ran", report.Plain(plan.Command[0]))
	}
	files(plan.BootFiles)
}
