package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// stepLimit bounds one run of node up or of the plugin.
const stepLimit = time.Minute

// startNodes runs the real node up on every node, then attaches its pods with the real plugin.
func (l *lab) startNodes(files []input.File) error {
	args, err := l.writeInputs(files)
	if err != nil {
		return fmt.Errorf("write the nodes' files: %w", err)
	}
	l.sayf("running node up, and attaching pods (%d)", len(l.pods))
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for i, n := range l.Nodes {
		if len(n.Pods) > 0 { // or else nothing says what the dataplane does
			group.Go(func() error { return l.startNode(n, filepath.Join(l.dir, "nodes", strconv.Itoa(i)), args) })
		}
	}
	return group.Wait()
}

// writeInputs puts the user's files and the list of members where node up can read them.
func (l *lab) writeInputs(files []input.File) (args []string, err error) {
	for i, f := range files {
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

func (l *lab) startNode(n *fleet.Node, dir string, inputs []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	confDir := filepath.Join(dir, "net.d")
	args := append([]string{
		"node", "up", "--pool=" + n.Pool.Name.V, "--cni-bin-dir", binDir, "--cni-conf-dir", confDir,
		"--state-dir", filepath.Join(dir, "state"), "--run-dir", filepath.Join(dir, "run"),
	}, inputs...)
	if playsAnother(n) || l.faulty { // or node up would refuse what the lab is to show
		args = append(args, "--stand-in")
	}
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, "plumbline"), args...)
	cmd.Env = metadataEnv(l.Cluster.Network.Provider.V, n)
	var said strings.Builder
	cmd.Stderr = &said
	if err := l.nodes[n].Do(cmd.Run); err != nil {
		return fmt.Errorf("node up failed on the lab's %s (%w): %s", n.Name, err, strings.TrimSpace(said.String()))
	}

	list, err := libcni.NetworkConfFromFile(filepath.Join(confDir, netconf.Place(l.Cluster, &n.Pool.Pods)))
	if err != nil {
		return fmt.Errorf("read the CNI file of %s: %w", n.Name, err)
	}
	runtime := libcni.NewCNIConfigWithCacheDir([]string{binDir}, filepath.Join(dir, "cache"), nil)
	for i, pod := range n.Pods {
		if err := l.attach(runtime, list, pod, fmt.Sprintf("pod-%d", i+1)); err != nil {
			return fmt.Errorf("attach the lab's %s: %w", pod.Name, err)
		}
	}
	return nil
}

// playsAnother reports whether the node's dataplane or tunnel is one that Plumbline only imitates.
func playsAnother(n *fleet.Node) bool {
	return !n.Pool.Pods.AppliedAsIs() || n.Pool.Pods.NetworkPolicy.V
}

type portMapping struct {
	HostPort      uint16 `json:"hostPort"`
	ContainerPort uint16 `json:"containerPort"`
	Protocol      string `json:"protocol"`
}

// attach asks for the addresses that the prediction used, as those decide which ENI and ranges the pod is in.
func (l *lab) attach(runtime libcni.CNI, list *libcni.NetworkConfigList, pod *fleet.Pod, id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	var ips []string
	for _, f := range pod.Node.Pool.Pods.Families.Values() {
		ips = append(ips, prefixes.Single(pod.Addr(f)).String())
	}
	conf := &libcni.RuntimeConf{
		ContainerID: id, NetNS: l.pods[pod].Path(), IfName: "eth0",
		CapabilityArgs: map[string]any{"ips": ips, "portMappings": []portMapping{{pod.HostPort, probePort, "tcp"}}},
	}
	return l.nodes[pod.Node].Do(func() error {
		_, err := runtime.AddNetworkList(ctx, list, conf)
		return err
	})
}
