package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/plumbline-cni/plumbline/internal/masq"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/version"
)

type masqFlags struct {
	options               masq.Options
	podCIDRs              []string
	resyncSeconds         uint32
	once, remove, version bool
}

func masqCommands(a *app) []*cobra.Command {
	var f masqFlags
	cmd := &cobra.Command{
		Use:   "masq-agent",
		Short: "Masquerade as ip-masq-agent's configuration says, with no API server",
		Long: `Masq-agent replaces ip-masq-agent: it takes the same file and flags. It applies each
change of the file in one step, and keeps the last good rules if the file is bad.
Stopping it removes nothing.`,
		Example: "  plumbline masq-agent --nomasq-all-reserved-ranges\n  plumbline masq-agent --config masq.yaml --pod-cidr 10.4.0.0/14 --once",
		// The original's flags may have one dash, so they are parsed here.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.DisableFlagParsing = false
			if err := cmd.ParseFlags(withTwoDashes(cmd, args)); err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if rest := cmd.Flags().Args(); len(rest) > 0 {
				return fmt.Errorf("masq-agent takes only flags, and got %q\n\tname the file with --config, and write a switch like --random-fully=false", rest[0])
			}
			return f.run(a, cmd)
		},
	}
	o, flags := &f.options, cmd.Flags()
	flags.StringVar(&o.Path, "config", masq.DefaultPath, "the `file`, or a directory whose ip-masq* files are merged")
	flags.StringSliceVar(&f.podCIDRs, "pod-cidr", nil, "a `range` of pods, for which the file holds over other programs' rules; may be repeated")
	flags.BoolVar(&f.once, "once", false, "apply the rules and exit")
	flags.BoolVar(&f.remove, "remove", false, "take the rules out and exit")
	flags.BoolVar(&o.AllReserved, "nomasq-all-reserved-ranges", false, "by default spare all reserved IPv4 ranges, not only RFC 1918's")
	flags.BoolVar(&o.IPv6, "enable-ipv6", false, "masquerade IPv6 too")
	flags.BoolVar(&o.RandomPorts, "random-fully", true, "pick source ports at random")
	flags.TextVar(&o.Ports, "to-ports", masq.PortRanges{}, "the source `ports` to use, such as 1024-29999,32768-65535")
	flags.StringVar(&o.Chain, "masq-chain", "IP-MASQ-AGENT", "the original's iptables `chain`, to warn of if it is still there")
	flags.Uint32Var(&f.resyncSeconds, "resync-interval", 0, "`seconds` between repairs of the rules (default: the file's resyncInterval)")
	flags.BoolVar(&f.version, "version", false, "print the version")
	addKlogFlags(flags)
	return []*cobra.Command{cmd}
}

func (f *masqFlags) run(a *app, cmd *cobra.Command) error {
	o := f.options
	o.Resync, o.Log = time.Duration(f.resyncSeconds)*time.Second, slog.New(slog.NewTextHandler(a.stderr, nil))
	for _, text := range f.podCIDRs {
		pods, err := prefixes.Parse(text)
		if err != nil {
			return fmt.Errorf("--pod-cidr %w", err)
		}
		if pods.Addr().Is6() && !o.IPv6 {
			return fmt.Errorf("--pod-cidr %s is IPv6, which is off\n\tadd --enable-ipv6", pods)
		}
		o.Pods = append(o.Pods, pods)
	}
	var changes []string
	var err error
	switch {
	case f.version:
		fmt.Fprintln(a.stdout, "plumbline version", version.String())
		return nil
	case f.once && f.remove:
		return errors.New("--once and --remove contradict each other\n\tgive one of them")
	case f.remove:
		changes, err = masq.Remove()
	case f.once:
		changes, err = masq.Once(o)
	default:
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return masq.Run(ctx, o)
	}
	if err != nil {
		return err
	}
	outcome := struct {
		Changes []string `json:"changes"`
	}{append([]string{}, changes...)}
	return a.emit(outcome, func(out io.Writer) {
		if len(changes) == 0 {
			changes = []string{"nothing changed"}
		}
		fmt.Fprintln(out, strings.Join(changes, "\n"))
	})
}

// withTwoDashes rewrites -name as --name, which Go's own flag package takes alike.
func withTwoDashes(cmd *cobra.Command, args []string) []string {
	out := make([]string, len(args))
	for i, arg := range args {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		if out[i] = arg; strings.HasPrefix(arg, "-") && cmd.Flags().Lookup(name) != nil {
			out[i] = "-" + arg
		}
	}
	return out
}

// addKlogFlags accepts the logging flags of existing manifests. The log goes to standard error whatever they say.
func addKlogFlags(flags *pflag.FlagSet) {
	for _, name := range []string{"v", "vmodule", "log_dir", "log_file", "log_file_max_size", "log_backtrace_at", "stderrthreshold", "log-flush-frequency"} {
		flags.String(name, "", "")
		flags.Lookup(name).Hidden = true
	}
	for _, name := range []string{"logtostderr", "alsologtostderr", "add_dir_header", "one_output", "skip_headers", "skip_log_headers"} {
		flags.Bool(name, false, "")
		flags.Lookup(name).Hidden = true
	}
}
