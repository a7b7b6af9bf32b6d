//go:build e2e && linux

package kubernetes_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// The full cluster's ranges, and its DNS Service, which is not at the tenth address.
const (
	podRanges     = "10.244.0.0/16,fd44::/56"
	serviceRanges = "10.96.0.0/16,fd96::/108"
	dns4          = "10.96.0.53"
	dns6          = "fd96::53"
)

// A cluster is a dual-stack control plane with its controllers, ready for nodes.
type cluster struct {
	*controlPlane
	// images are imported by each node.
	images []string
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{controlPlane: startAPI(t, serviceRanges, dns4, dns6), images: []string{buildBusybox(t)}}
	common := []string{"--kubeconfig", c.kubeconfig(t, admin), "--leader-elect=false", "--secure-port", "0"}
	start(c.hub, "kube-controller-manager", append([]string{
		"kube-controller-manager", "--allocate-node-cidrs", "--cluster-cidr", podRanges, "--service-cluster-ip-range", serviceRanges,
		"--root-ca-file", c.ca, "--flex-volume-plugin-dir", c.dir + "/flex", "--node-monitor-grace-period", "1h",
		"--controllers", "daemonset,endpointslice,nodeipam,nodelifecycle,root-ca-cert-publisher,serviceaccount",
	}, common...)...)
	start(c.hub, "kube-scheduler", append([]string{"kube-scheduler"}, common...)...)
	return c
}

// A node is a machine with containerd, and with an /etc, /opt, /run, /var/lib and /var/log of its own.
type node struct {
	*sandbox.Host
	name string
	// addresses are those of eth0, IPv4 first.
	addresses []string

	t       *testing.T
	cluster *cluster
	// holder is a process in the node's namespaces.
	holder int
}

const becomeNode = `
hostname "$1"
mount -t tmpfs tmpfs /run
for dir in /etc /opt; do
	mkdir -p /run/upper$dir /run/work$dir
	mount -t overlay -o lowerdir=$dir,upperdir=/run/upper$dir,workdir=/run/work$dir overlay $dir
done
for dir in /var/lib /var/log /etc/cni /opt/cni; do mkdir -p $dir; mount -t tmpfs tmpfs $dir; done
rm -f /etc/hosts /etc/resolv.conf
echo 127.0.0.1 localhost >/etc/hosts
echo nameserver 127.0.0.1 >/etc/resolv.conf
mount --make-rshared /
touch /run/is-node
exec sleep infinity`

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + busyboxImage + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"
  conf_dir = "/etc/cni/net.d"
`

// addNode starts no kubelet yet. The node lasts as long as t.
func (c *cluster) addNode(t *testing.T) *node {
	t.Helper()
	n := &node{t: t, cluster: c}
	n.name, n.Host, n.addresses = c.join(t)
	n.holder = start(n.Host, n.name, "unshare", "--mount", "--uts", "sh", "-ec", becomeNode, "sh", n.name).Pid
	n.awaitFile(t, "/run/is-node")
	writeFile(t, n.path("/etc/containerd/config.toml"), containerdConfig)
	n.start("containerd")
	n.awaitFile(t, "/run/containerd/containerd.sock")
	for _, image := range c.images {
		n.Run(n.command("ctr", "--timeout", "2m", "--connect-timeout", "2m", "-n", "k8s.io", "images", "import", image)...)
	}
	return n
}

// path leads the test to one of the node's files.
func (n *node) path(file string) string { return fmt.Sprintf("/proc/%d/root%s", n.holder, file) }

func (n *node) awaitFile(t *testing.T, file string) {
	t.Helper()
	await(t, file+" on "+n.name, func() error { _, err := os.Stat(n.path(file)); return err })
}

// command makes a program see the node's files and name, as in n.Run(n.command("hostname")...).
func (n *node) command(args ...string) []string {
	return append([]string{"nsenter", "--target", strconv.Itoa(n.holder), "--mount", "--uts"}, args...)
}

func (n *node) start(args ...string) *sandbox.Daemon {
	n.t.Helper()
	return start(n.Host, n.name+"-"+filepath.Base(args[0]), n.command(args...)...)
}

// kubeletDropIns is the kubelets' --config-dir.
const kubeletDropIns = "/etc/kubernetes/kubelet.conf.d"

// startKubelet gives pods a DNS address that no Service has, unless a drop-in or flag says otherwise.
func (n *node) startKubelet(flags ...string) *sandbox.Daemon {
	n.t.Helper()
	var files unix.Rlimit
	must(n.t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	must(n.t, os.MkdirAll(n.path(kubeletDropIns), 0o755))
	const config = "/etc/kubernetes/kubelet.json"
	writeFile(n.t, n.path(config), encode(object{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
		"cgroupDriver":             "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": []string{"none"},
		"failCgroupV1": false, "failSwapOn": false, "protectKernelDefaults": true, "oomScoreAdj": 0, "maxOpenFiles": files.Max,
		"volumePluginDir": "/var/lib/kubelet/volumeplugins", "resolvConf": "",
		"clusterDomain": "cluster.local", "clusterDNS": []string{"10.96.0.99"},
		"evictionHard": object{"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
		"nodeStatusUpdateFrequency": "2s", "syncFrequency": "3s",
		"authentication": object{"anonymous": object{"enabled": true}, "webhook": object{"enabled": false}},
		"authorization":  object{"mode": "AlwaysAllow"},
	}))
	return n.start(append([]string{
		"kubelet", "--config", config, "--config-dir", kubeletDropIns, "--kubeconfig", n.cluster.kubeconfig(n.t, n.name),
	}, flags...)...)
}

// startProxy leaves conntrack's settings alone, as some of them belong to the whole machine.
func (n *node) startProxy() {
	n.t.Helper()
	n.start("kube-proxy", "--kubeconfig", n.cluster.kubeconfig(n.t, kubeProxy), "--proxy-mode", "nftables", "--cluster-cidr", podRanges,
		"--conntrack-max-per-core", "0", "--conntrack-tcp-timeout-established", "0", "--conntrack-tcp-timeout-close-wait", "0", "--oom-score-adj", "0")
}

// A pod is a running pod, whose network the test can enter.
type pod struct {
	*sandbox.Host
	name      string
	addresses []netip.Addr
	pid       int
}

// path leads the test to one of the container's files.
func (p *pod) path(file string) string { return fmt.Sprintf("/proc/%d/root%s", p.pid, file) }

// createPod binds a pod to the node, ready or not. Its label app is its name, and it sleeps unless given a command for busybox.
func (n *node) createPod(t *testing.T, name string, command ...string) {
	t.Helper()
	await(t, "the default service account", func() error { return n.cluster.get("/api/v1/namespaces/default/serviceaccounts/default", nil) })
	container := object{"name": "main", "image": busyboxImage, "imagePullPolicy": "Never", "env": []object{{"name": "TEST_POD", "value": name}}}
	if len(command) > 0 {
		container["command"] = append([]string{"/bin/busybox"}, command...)
	}
	n.cluster.create(t, "/api/v1/namespaces/default/pods", object{
		"metadata": object{"name": name, "labels": object{"app": name}},
		"spec":     object{"nodeName": n.name, "terminationGracePeriodSeconds": 0, "containers": []object{container}},
	})
}

func (c *cluster) awaitPod(t *testing.T, name string) *pod {
	t.Helper()
	return c.awaitPodIn(t, "default", name)
}

func (c *cluster) awaitPodIn(t *testing.T, namespace, name string) *pod {
	t.Helper()
	p := &pod{name: name}
	await(t, "pod "+name, func() error {
		var have struct {
			Status struct {
				Phase  string
				PodIPs []struct{ IP netip.Addr }
			}
		}
		if err := c.get("/api/v1/namespaces/"+namespace+"/pods/"+name, &have); err != nil {
			return err
		}
		if p.pid = processWith("TEST_POD=" + name); p.pid == 0 || have.Status.Phase != "Running" || len(have.Status.PodIPs) == 0 {
			return fmt.Errorf("it is %s: %s", have.Status.Phase, strings.Join(c.warnings(name), "; "))
		}
		for _, a := range have.Status.PodIPs {
			p.addresses = append(p.addresses, a.IP)
		}
		return nil
	})
	p.Host = sandbox.HostOf(t, name, p.pid)
	return p
}

// warnings returns the messages of the Warning Events about an object.
func (c *controlPlane) warnings(name string) (messages []string) {
	var events struct {
		Items []struct{ Reason, Message string }
	}
	if err := c.get("/api/v1/events?fieldSelector=type=Warning,involvedObject.name="+name, &events); err != nil {
		return []string{err.Error()}
	}
	for _, e := range events.Items {
		messages = append(messages, e.Reason+": "+e.Message)
	}
	return messages
}

// processWith returns a process that has the variable, or 0.
func processWith(variable string) int {
	entries, _ := os.ReadDir("/proc") // the caller asks again
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		if environment, _ := os.ReadFile("/proc/" + e.Name() + "/environ"); bytes.Contains(environment, []byte(variable+"\x00")) {
			return pid
		}
	}
	return 0
}
