package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// ReadStatus changes nothing.
func ReadStatus(given Dirs) (*Status, error) {
	dirs, err := given.complete(KubernetesConfDir)
	if err != nil {
		return nil, err
	}
	view, err := host.Look(host.Dirs{State: dirs.State, Run: dirs.Run})
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w\n\trun as root: nobody else may read the leases or the kernel's rules", err)
	} else if err != nil {
		return nil, err
	}
	dirs.State, dirs.Run = view.Dirs.State, view.Dirs.Run
	s := &Status{Networks: []Network{}, Pods: []Pod{}, Gaps: gapsIn(view), Dirs: dirs}
	for _, found := range view.Networks {
		var uninstalled error
		if found.Managed {
			uninstalled = dirs.Installed()
			if nomad := (Dirs{State: dirs.State, CNIConf: NomadConfDir, CNIBin: dirs.CNIBin}); given.CNIConf == "" && nomad.Installed() == nil {
				uninstalled = nil
			}
		}
		network := networkOf(found, uninstalled)
		network.Pools = poolsOf(found, view.Pods)
		s.Networks = append(s.Networks, network)
	}
	for _, pod := range view.Pods {
		s.Pods = append(s.Pods, podOf(pod))
	}
	slices.SortStableFunc(s.Pods, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(a.Network, b.Network), slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare))
	})
	return s, nil
}

func gapsIn(view *host.View) []string {
	gaps := []string{}
	if view.Unlocked {
		gaps = append(gaps, "another process holds the node's lock, so a change may be shown half done: try again, or look for a plugin that hangs")
	}
	for _, pod := range view.Pods {
		gap := fmt.Sprintf("%s has no record of the network %q, so its capabilities and pool are not listed: its next ADD or CHECK restores that", view.Dirs.Run, pod.Config)
		if pod.Lost {
			gaps = append(gaps, fmt.Sprintf("the lease %s in %s is damaged, so only its pod's addresses are known: replace that pod", pod.Veth, view.Dirs.Run))
		} else if pod.Live && view.Network(pod.Network) == nil && !slices.Contains(gaps, gap) {
			gaps = append(gaps, gap)
		}
	}
	return gaps
}

// configName is what a network is called in its CNI file.
func configName(network string) string { return strings.TrimPrefix(network, plan.DropInName("")) }

func networkOf(found host.NetworkView, uninstalled error) Network {
	planned := &found.Plan.Network
	n := Network{Name: configName(planned.Name), Kind: Standalone, Link: planned.Link, Faults: []string{}}
	switch {
	case found.Managed:
		n.Kind = Managed
	case planned.DropIn != nil:
		if n.Kind = DropIn; planned.DropIn.Bridge == "" {
			n.Link = ""
		}
	}
	if len(found.Damaged) > 0 {
		n.Faults = append(n.Faults, "the kernel differs from the plan in "+strings.Join(found.Damaged, ", "))
	}
	n.Faults = append(n.Faults, datapath.Shut(found.Plan)...)
	for _, err := range []error{found.Unenforced, uninstalled} {
		if err != nil {
			n.Faults = append(n.Faults, strings.TrimPrefix(err.Error(), host.ErrNotReady.Error()+": "))
		}
	}
	n.Capabilities = Capabilities{
		Ready: len(n.Faults) == 0, Hairpin: found.Hairpin, MTU: found.MTU,
		NetworkPolicy: planned.Policy && found.Unenforced == nil && !datapath.TouchesPolicy(found.Damaged),
		Families:      append([]cluster.Family{}, found.Families...), Masquerade: append([]cluster.Family{}, found.Masquerade...),
	}
	return n
}

func poolsOf(found host.NetworkView, pods []host.PodView) []Pool {
	network := &found.Plan.Network
	stacks := network.Stacks
	if d := network.DropIn; d != nil && d.Bridge != "" {
		for _, f := range cluster.FamiliesOf(d.Subnets) {
			stack := plan.Stack{Family: f}
			for _, subnet := range f.Ranges(d.Subnets) {
				stack.Blocks = append(stack.Blocks, plan.BlockOf(subnet))
			}
			stacks = append(stacks, stack)
		}
	}
	held := heldAddresses(found, pods)
	pools := []Pool{}
	for _, stack := range stacks {
		pool := Pool{Family: stack.Family, Ranges: []netip.Prefix{}, Size: new(big.Int)}
		if found.Pool != nil && !stack.EgressOnly {
			pool.Grows, pool.Shortage = true, found.Pool.Shortage
		}
		for _, block := range stack.Blocks {
			pool.Ranges = append(pool.Ranges, block.Prefix)
			if first, last := block.Usable(); first.IsValid() && !last.Less(first) {
				span := new(big.Int).SetBytes(last.AsSlice())
				span.Sub(span, new(big.Int).SetBytes(first.AsSlice()))
				pool.Size.Add(pool.Size, span.Add(span, big.NewInt(1)))
			}
		}
		for a := range held {
			if prefixes.Contain(pool.Ranges, a) {
				pool.Used++
			}
		}
		pools = append(pools, pool)
	}
	return pools
}

// heldAddresses includes those that other plugins gave out of the same pool.
func heldAddresses(found host.NetworkView, pods []host.PodView) map[netip.Addr]bool {
	held, reserved := map[netip.Addr]bool{}, map[string]bool{}
	if found.Pool != nil {
		for _, a := range found.Pool.Taken {
			held[a] = true
		}
	}
	for _, pod := range pods {
		for _, a := range pod.Addresses {
			held[a] = true
		}
		if pod.Reserved != "" {
			reserved[pod.Reserved] = true
		}
	}
	for dir := range reserved {
		files, _ := os.ReadDir(dir) // without them, the leases are all that is known
		for _, file := range files {
			if a, err := netip.ParseAddr(file.Name()); err == nil {
				held[a] = true
			}
		}
	}
	return held
}

func podOf(found host.PodView) Pod {
	pod := Pod{
		Container: found.Container, Interface: found.Interface, Network: configName(found.Network), HostLink: found.HostLink(),
		Addresses: append([]netip.Addr{}, found.Addresses...), Ports: []Port{}, Stale: !found.Live,
	}
	// A lease's name reads pod "shop/web" or job "web". Nomad gives the allocation as the container.
	kind, quoted, _ := strings.Cut(found.Name, " ")
	switch name, _ := strconv.Unquote(quoted); kind {
	case "pod":
		pod.Namespace, pod.Name, _ = strings.Cut(name, "/")
	case "job":
		pod.Job, pod.Allocation = name, found.Container
	}
	for _, p := range found.Ports {
		pod.Ports = append(pod.Ports, Port{
			Protocol: string(p.Protocol), HostIP: p.Host.Addr(), HostPort: p.Host.Port(), ContainerPort: p.To, Mapped: !slices.Contains(found.Unmapped, p),
		})
	}
	return pod
}
