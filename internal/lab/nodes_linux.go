package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/cnicall"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// stepLimit bounds one run of node up or of the plugin.
const stepLimit = time.Minute

// startNodes runs the real node up on every node that no agent has set up, then attaches its pods with the real plugin.
func (l *lab) startNodes() error {
	// Of a node without pods, nothing says what the dataplane does.
	nodes := slices.DeleteFunc(slices.Clone(l.Nodes), func(n *fleet.Node) bool { return len(n.Pods) == 0 || l.allocates(n) })
	pods := 0
	for _, n := range nodes {
		pods += len(n.Pods) - len(sparesOf(n))
	}
	if pods > 0 {
		l.sayf("running node up, and attaching pods (%d)", pods)
	}
	return eachNode(nodes, l.startNode)
}

func eachNode(nodes []*fleet.Node, start func(*fleet.Node) error) error {
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for _, n := range nodes {
		group.Go(func() error { return start(n) })
	}
	return group.Wait()
}

// writeInputs puts the user's files and the list of members where node up can read them.
func (l *lab) writeInputs(files []input.File) (args []string, err error) {
	if err := l.keepObjects(files); err != nil {
		return nil, err
	}
	for i, f := range files {
		if !f.TellsOfNetwork() {
			continue
		}
		path := filepath.Join(l.dir, fmt.Sprintf("%d.yaml", i+1))
		if err := os.WriteFile(path, f.Data, 0o600); err != nil {
			return nil, err
		}
		args = append(args, path)
	}
	members := make([]plan.Member, len(l.Nodes))
	for i, n := range l.Nodes {
		members[i] = n.Member()
	}
	data, err := json.Marshal(members)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(l.dir, "members.json")
	return append(args, "--members", path), os.WriteFile(path, data, 0o600)
}

// nodeDir is one of the node's own directories.
func (l *lab) nodeDir(n *fleet.Node, name string) string {
	return filepath.Join(l.dir, "nodes", strconv.Itoa(slices.Index(l.Nodes, n)), name)
}

func (l *lab) conflistPath(n *fleet.Node) string {
	return filepath.Join(l.nodeDir(n, "net.d"), netconf.Place(l.Cluster, &n.Pool.Pods))
}

// command is node up or the agent, as it is run on the node.
func (l *lab) command(ctx context.Context, n *fleet.Node, verb ...string) *exec.Cmd {
	args := slices.Concat(verb, l.inputs, []string{
		"--pool=" + n.Pool.Name.V, "--cni-bin-dir", binDir, "--cni-conf-dir", l.nodeDir(n, "net.d"),
		"--state-dir", l.nodeDir(n, "state"), "--run-dir", l.nodeDir(n, "run"),
	})
	if playsAnother(n) || l.faulty || n.Pool.Pods.NetworkPolicy.V && !l.polices(n) { // or it would refuse what the lab is to show
		args = append(args, "--stand-in")
	}
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, "plumbline"), args...)
	cmd.Env = metadataEnv(l.Cluster.Network.Provider.V, n)
	return cmd
}

func (l *lab) startNode(n *fleet.Node) error {
	if l.polices(n) {
		return l.fillNode(n)
	}
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	cmd := l.command(ctx, n, "node", "up")
	var said strings.Builder
	cmd.Stderr = &said
	if err := l.nodes[n].Do(cmd.Run); err != nil {
		return fmt.Errorf("node up failed on the lab's %s (%w): %s", n.Name, err, strings.TrimSpace(said.String()))
	}
	return l.attachPods(n)
}

func (l *lab) attachPods(n *fleet.Node) error {
	return l.forPods(n, func(pod *fleet.Pod) bool { return !pod.Spare }, l.attach)
}

// forPods calls the node's plugins for each of the chosen pods.
func (l *lab) forPods(n *fleet.Node, chosen func(*fleet.Pod) bool, call func(libcni.CNI, *libcni.NetworkConfigList, *fleet.Pod, string) error) error {
	if !slices.ContainsFunc(n.Pods, chosen) {
		return nil
	}
	list, err := libcni.NetworkConfFromFile(l.conflistPath(n))
	if err != nil {
		return fmt.Errorf("read the CNI file of %s: %w", n.Name, err)
	}
	runtime := libcni.NewCNIConfigWithCacheDir([]string{binDir}, l.nodeDir(n, "cache"), nil)
	for i, pod := range n.Pods {
		if !chosen(pod) {
			continue
		}
		if err := call(runtime, list, pod, fmt.Sprintf("pod-%d", i+1)); err != nil {
			return fmt.Errorf("call the plugin for the lab's %s: %w", pod.Name, err)
		}
	}
	return nil
}

// playsAnother reports whether the node's dataplane or tunnel is one that Plumbline only imitates.
func playsAnother(n *fleet.Node) bool {
	pods := &n.Pool.Pods
	return !pods.AppliedAsIs() || pods.NetworkPolicy.V && pods.Link.V == cluster.Bridge
}

// attach asks for the addresses that the prediction used, as those decide which ENI and ranges the pod is in.
// On a node that allocates, the pod takes what it is given.
func (l *lab) attach(runtime libcni.CNI, list *libcni.NetworkConfigList, pod *fleet.Pod, id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	var ips []string
	for _, f := range pod.Node.Pool.Pods.Families.Values() {
		ips = append(ips, prefixes.Single(pod.Addr(f)).String())
	}
	namespace, name := l.nameOf(pod)
	conf := &libcni.RuntimeConf{
		ContainerID: id, NetNS: l.pods[pod].Path(), IfName: "eth0",
		Args:           cnicall.PodArgs(namespace, name),
		CapabilityArgs: map[string]any{"ips": ips, "portMappings": []cnicall.PortMapping{{HostPort: int(pod.HostPort), ContainerPort: probePort, Protocol: "tcp"}}},
	}
	if l.allocates(pod.Node) {
		delete(conf.CapabilityArgs, "ips")
	}
	return l.nodes[pod.Node].Do(func() error {
		result, err := cnicall.Add(ctx, runtime, list, conf)
		for l.polices(pod.Node) && isTryAgain(err) && ctx.Err() == nil { // the plugin has waited for an agent that is still starting
			time.Sleep(100 * time.Millisecond)
			result, err = cnicall.Add(ctx, runtime, list, conf)
		}
		if err != nil || !l.allocates(pod.Node) {
			return err
		}
		for _, given := range cnicall.Addresses(result) {
			if i := slices.IndexFunc(pod.Addresses, func(a netip.Addr) bool { return a.BitLen() == given.BitLen() }); i >= 0 {
				pod.Addresses[i] = given
			}
		}
		return nil
	})
}

func isTryAgain(err error) bool {
	refusal, ok := errors.AsType[*types.Error](err)
	return ok && refusal.Code == types.ErrTryAgainLater
}
