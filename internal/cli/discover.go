package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/report"
)

func discoverCommands(a *app) []*cobra.Command {
	var f questionFlags
	var pool string
	cmd := &cobra.Command{
		Use:   "discover [FILE...]",
		Short: "Find this node's IP family, service ranges, cluster DNS, node IP and max pods",
		Long: `Find what this node's kubelet must be told, each value with its source. Nothing is changed.

A value that a flag or a file gives wins. Then come the Kubernetes API, EKS's
DescribeCluster, and the API server's certificate. If the family, the DNS
address or the node IP cannot be found, the exit code is 1.`,
		Example: `  plumbline node discover --kubeconfig /etc/kubernetes/kubelet.conf
  plumbline node discover --cluster-name shop --apiserver-endpoint "$ENDPOINT" --b64-cluster-ca "$CA"`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			q, err := f.question(cmd)
			if err != nil {
				return err
			}
			var d *cluster.Description
			if len(paths) > 0 {
				files, err := input.Read(paths, a.stdin)
				if err != nil {
					return err
				}
				described, err := input.Describe(files)
				if err != nil {
					return err
				}
				d = &described
			} else if pool != "" {
				return errors.New("--pool has no use without a file that describes the pools")
			}
			found, missing := node.Discover(cmd.Context(), d, pool, q)
			if found == nil {
				return missing
			}
			if missing == nil {
				a.tell("warning:", found.Cautions())
			} else {
				a.tell("warning:", found.Warnings)
			}
			a.tell("note:", found.Notes)
			if err := a.emit(found.Settings, func(w io.Writer) { printSettings(w, found) }); err != nil {
				return err
			}
			return a.undiscovered(missing)
		},
	}
	cmd.Flags().StringVar(&pool, "pool", "", "this node's `pool` (default: the only one)")
	f.add(cmd)
	return []*cobra.Command{cmd}
}

func printSettings(w io.Writer, found *discover.Answer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range found.Rows() {
		if row.Source == "" {
			row.Value, row.Source = "unknown", found.Why(row.Setting)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", row.Setting, row.Value, report.Plain(row.Source))
	}
	_ = table.Flush() // it writes to memory
}

func (a *app) tell(prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(a.stderr, prefix, report.Plain(line))
	}
}

// undiscovered turns a value that cannot be discovered into the answer no.
func (a *app) undiscovered(err error) error {
	if _, missing := errors.AsType[*discover.MissingError](err); missing {
		fmt.Fprintln(a.stderr, report.Plain(err.Error()))
		return errNo
	}
	return err
}

// questionFlags are those that node discover and node up share.
type questionFlags struct {
	q                       discover.Question
	ca, family, dns, nodeIP string
	serviceCIDRs            []string
	maxPods                 int
}

func (f *questionFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.q.Kubeconfig, "kubeconfig", "", "the `file` by which to ask the Kubernetes API (default: the kubelet's own)")
	flags.StringVar(&f.q.ClusterName, "cluster-name", "", "the EKS cluster's `name`; the node's AWS role makes the token")
	flags.StringVar(&f.q.ClusterID, "cluster-id", "", "the `id` of a local cluster on an Outpost")
	flags.StringVar(&f.q.Endpoint, "apiserver-endpoint", "", "the API server's `URL` (default: the kubeconfig's, or EKS's)")
	flags.StringVar(&f.ca, "b64-cluster-ca", "", "the cluster's CA, in `base64` (default: the kubeconfig's, or EKS's)")
	flags.StringVar(&f.q.Region, "region", "", "the EKS cluster's `region` (default: AWS_REGION, or the instance's)")
	flags.DurationVar(&f.q.Timeout, "timeout", discover.DefaultTimeout, "the longest that discovery may take")
	flags.StringVar(&f.family, "ip-family", "", "the cluster's primary `family`: ipv4 or ipv6")
	flags.StringSliceVar(&f.serviceCIDRs, "service-cidr", nil, "a service `range`; repeat it for each, the primary first")
	flags.StringVar(&f.dns, "cluster-dns", "", "the DNS `addresses` for pods, parted by commas")
	flags.StringVar(&f.nodeIP, "node-ip", "", "the node's `address`, or one of each family, parted by a comma")
	flags.IntVar(&f.maxPods, "max-pods", 0, "the kubelet's limit")
}

func (f *questionFlags) question(cmd *cobra.Command) (q discover.Question, err error) {
	q = f.q
	given := &q.Given
	if q.Timeout <= 0 {
		return q, fmt.Errorf("--timeout %s leaves no time: write one like 30s", q.Timeout)
	}
	if f.ca != "" {
		if q.CA, err = discover.DecodeCA(f.ca, "--b64-cluster-ca"); err != nil {
			return q, err
		}
	}
	if f.family != "" {
		if err := given.IPFamily.Value.UnmarshalText([]byte(f.family)); err != nil {
			return q, fmt.Errorf("--ip-family: %w", err)
		}
		given.IPFamily.Source = "--ip-family"
	}
	for _, text := range f.serviceCIDRs {
		p, err := prefixes.Parse(text)
		if err != nil {
			return q, fmt.Errorf("--service-cidr %w", err)
		}
		given.ServiceCIDRs = discover.Found[[]netip.Prefix]{Value: append(given.ServiceCIDRs.Value, p), Source: "--service-cidr"}
	}
	if family := given.IPFamily; family.Known() && given.ServiceCIDRs.Known() && !family.Value.Range(given.ServiceCIDRs.Value).IsValid() {
		return q, fmt.Errorf("--ip-family is %s, and --service-cidr has no such range\n\tleave one of them out", family.Value)
	}
	if given.ClusterDNS, err = discover.ParseAddresses(f.dns, "--cluster-dns"); err != nil {
		return q, err
	}
	if given.NodeIP, err = discover.ParseAddresses(f.nodeIP, "--node-ip"); err != nil {
		return q, err
	}
	if ips := given.NodeIP.Value; len(ips) > len(discover.FamiliesOf(ips)) {
		return q, fmt.Errorf("--node-ip %s has two addresses of one family: give at most one of each", discover.Join(ips))
	}
	if cmd.Flags().Changed("max-pods") {
		if f.maxPods < 1 || f.maxPods > 1_000_000 {
			return q, fmt.Errorf("--max-pods %d is not from 1 to 1000000", f.maxPods)
		}
		given.MaxPods = discover.Found[int]{Value: f.maxPods, Source: "--max-pods"}
	}
	return q, nil
}
