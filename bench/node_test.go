//go:build linux

package bench

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const (
	podRange  = "172.26.64.0/20"
	podRange6 = "fd00:26::/64"
	mostPods  = 4000
	podPort   = 8080
	firstPort = 20000
)

// A node has one network, and a client on its uplink.
type node struct {
	*sandbox.Host
	b       *testing.B
	client  *sandbox.Host
	runtime *sandbox.Runtime
	pods    []pod
}

type pod struct {
	*sandbox.Host
	attachment *libcni.RuntimeConf
}

func newNode(b *testing.B) *node {
	n := &node{Host: sandbox.NewHost(b, "node"), b: b, client: sandbox.NewHost(b, "client")}
	sandbox.Wire(n.Host, "eth0", n.client, "eth0")
	n.Address("eth0", "10.0.0.2/24")
	n.client.Address("eth0", "10.0.0.1/24")
	n.Route("0.0.0.0/0", "10.0.0.1")
	return n
}

func newPlumblineNode(b *testing.B, cidrs ...string) *node {
	n := newNode(b)
	n.runtime = n.Runtime(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "bench", "plugins": [
		{"type": "plumbline-cni", "cidrs": ["%s"], "runDir": %q, "capabilities": {"portMappings": true}}]}`,
		strings.Join(cidrs, `", "`), "/run/"+n.Name()), sandbox.PluginDir(b))
	return n
}

func newReferenceNode(b *testing.B) *node { return newNode(b).inBridgeMode(sandbox.ReferenceDir(b)) }

func newDropInNode(b *testing.B) *node {
	n, dir := newNode(b), b.TempDir()
	n.Run(sandbox.Plumbline(b), "node", "install", "--as-reference", "--cni-bin-dir", dir, "--run-dir", "/run/"+n.Name())
	return n.inBridgeMode(dir)
}

// inBridgeMode gives the node the list that Nomad builds for that mode.
func (n *node) inBridgeMode(pluginDir string) *node {
	n.runtime = n.Runtime(fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "nomad", "plugins": [
		{"type": "loopback"},
		{"type": "bridge", "bridge": "nomad", "ipMasq": true, "isGateway": true, "forceAddress": true, "hairpinMode": false,
		 "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}], "dataDir": %q}},
		{"type": "firewall", "backend": "iptables", "iptablesAdminChainName": "NOMAD-ADMIN"},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}`,
		podRange, "/run/"+n.Name()), pluginDir)
	return n
}

func (n *node) nextPod() pod {
	host, port := sandbox.NewPod(n.b, "pod"), firstPort+len(n.pods)
	return pod{host, sandbox.Attachment(host,
		sandbox.PortMapping{HostPort: port, ContainerPort: podPort, Protocol: "tcp"},
		sandbox.PortMapping{HostPort: port, ContainerPort: podPort, Protocol: "udp"})}
}

// add times ADD for a new pod.
func (n *node) add() time.Duration {
	p := n.nextPod()
	n.pods = append(n.pods, p)
	start := time.Now()
	if _, err := n.runtime.Add(p.attachment); err != nil {
		n.b.Fatal(err)
	}
	return time.Since(start)
}

// del times DEL for the newest pod. Its namespace stays, or the kernel's clearing
// of it would run into the next call.
func (n *node) del() time.Duration {
	p := n.pods[len(n.pods)-1]
	n.pods = n.pods[:len(n.pods)-1]
	start := time.Now()
	if err := n.runtime.Del(p.attachment); err != nil {
		n.b.Fatal(err)
	}
	return time.Since(start)
}

func (n *node) fill(pods int) {
	for range pods {
		n.add()
	}
	n.verify()
}

// verify checks that what was timed works.
func (n *node) verify() {
	last := len(n.pods) - 1
	n.pods[last].Echo(podPort)
	for _, network := range []string{"tcp", "udp"} {
		mapped := netip.AddrPortFrom(netip.MustParseAddr("10.0.0.2"), uint16(firstPort+last))
		if _, err := n.client.Probe(network, mapped); err != nil {
			n.b.Fatalf("network %s: %v", n.runtime.List.Name, err)
		}
	}
}

// checkConntrack checks that the node's entries outlasted the calls.
func (n *node) checkConntrack(flows int) {
	if count, err := strconv.Atoi(n.Sysctl("net/netfilter/nf_conntrack_count")); err != nil || count < flows {
		n.b.Fatalf("network %s has %d conntrack entries, want %d: %v", n.runtime.List.Name, count, flows, err)
	}
}

// fillConntrack adds UDP flows between the node and strangers.
func (n *node) fillConntrack(flows int) {
	n.Must(func() error {
		handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
		if err != nil {
			return err
		}
		defer handle.Close()
		for i := range flows {
			own, far := net.IP{10, 0, 0, 2}, net.IP{100, byte(64 + i>>16), byte(i >> 8), byte(i)}
			err := handle.ConntrackCreate(netlink.ConntrackTable, unix.AF_INET, &netlink.ConntrackFlow{
				FamilyType: unix.AF_INET,
				TimeOut:    3600,
				Forward:    netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: own, SrcPort: 40000, DstIP: far, DstPort: 53},
				Reverse:    netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: far, SrcPort: 53, DstIP: own, DstPort: 40000},
			})
			if err != nil {
				return fmt.Errorf("add conntrack entry %d: %w", i, err)
			}
		}
		return nil
	})
}

func (n *node) emptyConntrack() {
	n.Must(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
}

// peakMemoryKB runs our plugin for one more ADD and DEL, and returns its largest resident size.
//
// A child's figure starts at that of the process which forked it. So a small shell
// forks the plugin and exits, and the plugin falls to us as the sandbox's first process.
func (n *node) peakMemoryKB() int64 {
	p := n.nextPod()
	config, err := libcni.InjectConf(n.runtime.List.Plugins[0], map[string]any{
		"name": n.runtime.List.Name, "cniVersion": n.runtime.List.CNIVersion, "runtimeConfig": p.attachment.CapabilityArgs,
	})
	if err != nil {
		n.b.Fatal(err)
	}
	path := filepath.Join(n.b.TempDir(), "config.json")
	if err := os.WriteFile(path, config.Bytes, 0o600); err != nil {
		n.b.Fatal(err)
	}
	var peak int64
	for _, verb := range []string{"ADD", "DEL"} {
		result := n.Exec(sandbox.Command{
			Args: []string{"sh", "-c", `"$0" <"$1" >&2 & echo $!`, sandbox.Plugin(n.b), path},
			Env: []string{
				"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + p.Name(), "CNI_NETNS=" + p.Path(),
				"CNI_IFNAME=eth0", "CNI_PATH=" + sandbox.PluginDir(n.b),
			},
		})
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := strconv.Atoi(strings.TrimSpace(result.Stdout))
		if err == nil {
			_, err = unix.Wait4(pid, &status, 0, &usage)
		}
		if err != nil || status != 0 {
			n.b.Fatalf("%s: status %#x, %v\n%s", verb, status, err, result.Stderr)
		}
		peak = max(peak, usage.Maxrss)
	}
	return peak
}
