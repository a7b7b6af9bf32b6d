package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/report"
)

func nodeStatusCommand(a *app) *cobra.Command {
	var dirs node.Dirs
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List this node's pods, addresses, ports and capabilities",
		Long: `List the networks that Plumbline has on this node, with their capabilities and the
fill of their pools, and its pods, with their addresses and mapped ports.

Capabilities and ports are read back from the kernel. It changes nothing. It exits 1
if the list has gaps, as with a damaged lease. To judge the node, use doctor.`,
		Example: "  plumbline node status\n  plumbline node status -o json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			status, err := node.ReadStatus(dirs)
			if err != nil {
				return err
			}
			if len(status.Networks)+len(status.Pods)+len(status.Gaps) == 0 {
				a.tell("note:", []string{fmt.Sprintf("this node is not set up: %s holds no plan, and %s no network or pod; "+
					"run `plumbline node up`, or give --state-dir or --run-dir", status.Dirs.State, status.Dirs.Run)})
			}
			a.tell("warning:", status.Gaps)
			if err := a.emit(status, func(w io.Writer) { writeStatus(w, status) }); err != nil || len(status.Gaps) == 0 {
				return err
			}
			return errNo
		},
	}
	addDirFlags(cmd, &dirs)
	_ = cmd.Flags().MarkHidden("host-root") // it has just been added, and lets one set of flags serve all the node commands
	return cmd
}

func writeStatus(w io.Writer, s *node.Status) {
	networks := [][]string{{"NETWORK", "KIND", "LINK", "READY", "FAMILIES", "MASQUERADE", "HAIRPIN", "POLICY", "MTU"}}
	pools := [][]string{{"NETWORK", "FAMILY", "POOL", "USED"}}
	pods := [][]string{{"POD", "CONTAINER", "INTERFACE", "NETWORK", "STATE", "ADDRESSES", "PORTS"}}
	faults := [][]string{{"NETWORK", "WHY NOT READY"}}
	yes := map[bool]string{true: "yes", false: "no"}
	for _, n := range s.Networks {
		c, mtu := n.Capabilities, "-"
		if c.MTU > 0 {
			mtu = strconv.Itoa(c.MTU)
		}
		networks = append(networks, []string{
			n.Name, string(n.Kind), cmp.Or(string(n.Link), "-"), yes[c.Ready], cell(c.Families), cell(c.Masquerade), yes[c.Hairpin], yes[c.NetworkPolicy], mtu,
		})
		for _, p := range n.Pools {
			pools = append(pools, poolRow(n.Name, p))
		}
		for _, fault := range n.Faults {
			faults = append(faults, []string{n.Name, fault})
		}
	}
	for _, p := range s.Pods {
		pods = append(pods, podRow(p))
	}
	for _, rows := range [][][]string{networks, faults, pools} {
		if len(rows) > 1 {
			report.Table(w, rows)
			fmt.Fprintln(w)
		}
	}
	if len(pods) == 1 {
		fmt.Fprintln(w, "no pods")
		return
	}
	report.Table(w, pods)
}

// cell lists the items in one column of a table.
func cell[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return cmp.Or(strings.Join(texts, ","), "-")
}

func poolRow(network string, p node.Pool) []string {
	const few = 3
	ranges := cell(p.Ranges[:min(len(p.Ranges), few)])
	if more := len(p.Ranges) - few; more > 0 {
		ranges += fmt.Sprintf(" and %d more", more)
	}
	size, _ := p.Size.Float64()
	fill := fmt.Sprintf("%d of %.2g", p.Used, size)
	if size < 1e9 {
		fill = fmt.Sprintf("%d of %d (%.0f%%)", p.Used, p.Size, 100*float64(p.Used)/max(size, 1))
	}
	if p.Shortage != "" {
		fill += ", and the agent cannot get more: " + p.Shortage
	} else if p.Grows {
		fill += ", grown by the agent"
	}
	return []string{network, string(p.Family), ranges, fill}
}

func podRow(p node.Pod) []string {
	name, state := "-", "running"
	if p.Name != "" {
		name = p.Namespace + "/" + p.Name
	} else if p.Job != "" {
		name = "job " + p.Job
	}
	if p.Stale {
		state = "stale"
	}
	var ports []string
	for _, port := range p.Ports {
		from := strconv.Itoa(int(port.HostPort))
		if !port.HostIP.IsUnspecified() {
			from = netip.AddrPortFrom(port.HostIP, port.HostPort).String()
		}
		text := fmt.Sprintf("%s->%d/%s", from, port.ContainerPort, port.Protocol)
		if !port.Mapped {
			text += " (missing)"
		}
		if !slices.Contains(ports, text) { // once for both families
			ports = append(ports, text)
		}
	}
	// Runtimes show 13 of their 64 digits. Any other ID is shown whole.
	container := p.Container
	if len(container) == 64 {
		container = container[:13]
	}
	return []string{name, cmp.Or(container, "-"), cmp.Or(p.Interface, "-"), cmp.Or(p.Network, "-"), state, cell(p.Addresses), cell(ports)}
}
