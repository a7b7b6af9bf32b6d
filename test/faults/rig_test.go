//go:build linux

// Package faults_test does to the shipped binaries what a bad day does to a node. See docs/state.md.
//
//	     router 10.0.1.1 and fd00:1::1, which has no route to pods
//	┌──────┴──────┐
//	node 1        node 2      10.0.1.1N and fd00:1::1N, with the blocks 10.244.N.0/24 and fd00:244:0:N::/64
package faults_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// The router and every pod answer on echoPort. Lists of addresses have IPv4 first.
const echoPort = 7000

var routerAddrs = addrs("10.0.1.1", "fd00:1::1")

func addrs(texts ...string) (out []netip.Addr) {
	for _, text := range texts {
		out = append(out, netip.MustParseAddr(text))
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRouter(t *testing.T) *sandbox.Host {
	router := sandbox.NewHost(t, "router")
	router.Bridge("lan")
	router.Address("lan", "10.0.1.1/24", "fd00:1::1/64")
	router.Echo(echoPort)
	return router
}

type node struct {
	*sandbox.Host
	t      *testing.T
	router *sandbox.Host
	addrs  []netip.Addr
	dir    string
	// command is the plumbline that the node runs.
	command string
	ports   atomic.Int32
}

// newNode makes node 1 on a router of its own.
func newNode(t *testing.T) *node { return joinNode(t, newRouter(t), 1) }

func joinNode(t *testing.T, router *sandbox.Host, number int) *node {
	n := &node{Host: sandbox.NewHost(t, "node"), t: t, router: router, command: sandbox.Plumbline(t)}
	n.dir, n.addrs = "/run/"+n.Name(), addrs(fmt.Sprint("10.0.1.1", number), fmt.Sprint("fd00:1::1", number))
	t.Cleanup(func() { must(t, os.RemoveAll(n.dir)) })
	port := fmt.Sprint("port", number)
	sandbox.Wire(router, port, n.Host, "eth0")
	router.Bridge("lan", port)
	n.Address("eth0", n.addrs[0].String()+"/24", n.addrs[1].String()+"/64")
	n.Route("0.0.0.0/0", "10.0.1.1")
	n.Route("::/0", "fd00:1::1")
	n.write("members.yaml", `
- {name: one, addresses: [10.0.1.11, "fd00:1::11"], podCIDRs: [10.244.1.0/24, "fd00:244:0:1::/64"]}
- {name: two, addresses: [10.0.1.12, "fd00:1::12"], podCIDRs: [10.244.2.0/24, "fd00:244:0:2::/64"]}`)
	n.describe("")
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) write(name, text string) { sandbox.WriteFile(n.t, n.path(name), text) }

func (n *node) read(name string) string {
	n.t.Helper()
	data, err := os.ReadFile(n.path(name))
	must(n.t, err)
	return string(data)
}

// glob returns the paths that the patterns match, each of which must match some.
func (n *node) glob(patterns ...string) (paths []string) {
	n.t.Helper()
	for _, pattern := range patterns {
		found, _ := filepath.Glob(n.path(pattern))
		if len(found) == 0 {
			n.t.Fatalf("the node has no %s", pattern)
		}
		paths = append(paths, found...)
	}
	return paths
}

// describe writes the node's spec, with further settings of pods.
func (n *node) describe(settings string) {
	n.write("spec.next", "apiVersion: plumbline/v1\n"+`pods: {cidrs: [10.244.0.0/16, "fd00:244::/48"], `+settings+"}")
	must(n.t, os.Rename(n.path("spec.next"), n.path("spec.yaml")))
}

func (n *node) plumbline(args ...string) sandbox.Command {
	return sandbox.Command{Args: slices.Concat([]string{n.command}, args, []string{
		"--state-dir", n.path("state"), "--run-dir", n.path("run"), "--cni-bin-dir", n.path("bin"),
	})}
}

func (n *node) onSpec(verbs ...string) sandbox.Command {
	return n.plumbline(append(verbs, n.path("spec.yaml"), "--members", n.path("members.yaml"), "--cni-conf-dir", n.path("conf"))...)
}

func (n *node) upCommand() sandbox.Command { return n.onSpec("node", "up") }

func (n *node) downCommand() sandbox.Command {
	return n.plumbline("node", "down", "--force", "--cni-conf-dir", n.path("conf"))
}

func (n *node) installCommand() sandbox.Command {
	return n.plumbline("node", "install", "--as-reference")
}

func (n *node) startAgent() *sandbox.Daemon {
	return n.Start("agent", n.onSpec("agent", "--resync=300ms"))
}

// managed sets the node up, and returns a runtime for its network.
func (n *node) managed() *sandbox.Runtime {
	n.t.Helper()
	n.Run(n.upCommand().Args...)
	return n.runtime()
}

const cniFile = "conf/10-plumbline.conflist"

func (n *node) runtime() *sandbox.Runtime { return n.Runtime(n.read(cniFile), n.path("bin")) }

// standalone is a network in 10.NUMBER.0.0/24.
func (n *node) standalone(number int, link string) *sandbox.Runtime {
	return n.Runtime(fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "apps%d", "plugins": [{"type": "plumbline-cni", "stateDir": %q, "runDir": %q,
		"cidrs": ["10.%[1]d.0.0/24", "fd00:%[1]d::/64"], "link": %[4]q, "capabilities": {"portMappings": true, "ips": true}}]}`,
		number, n.path("state"), n.path("run"), link), sandbox.PluginDir(n.t))
}

// dropIn is Nomad's bridge mode.
func (n *node) dropIn() *sandbox.Runtime {
	n.t.Helper()
	n.Run(n.installCommand().Args...)
	return n.nomadBridge()
}

func (n *node) nomadBridge() *sandbox.Runtime {
	return n.Runtime(fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "nomad", "plugins": [
		{"type": "bridge", "bridge": "nomad", "ipMasq": true, "isGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "dataDir": %q,
		 "ranges": [[{"subnet": "10.99.0.0/26"}], [{"subnet": "fd00:99::/122"}]], "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}},
		{"type": "firewall", "backend": "iptables"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`, n.path("cni")), n.path("bin"))
}

type pod struct {
	*sandbox.Host
	network *sandbox.Runtime
	conf    *libcni.RuntimeConf
	port    uint16
	addrs   []netip.Addr
}

// pod makes one that is not attached yet, with a host port of its own in TCP and UDP.
func (n *node) pod(network *sandbox.Runtime) *pod {
	n.t.Helper()
	p := &pod{Host: sandbox.NewPod(n.t, "pod"), network: network, port: uint16(8000 + n.ports.Add(1))}
	p.Echo(echoPort)
	p.conf = sandbox.Attachment(p.Host,
		sandbox.PortMapping{HostPort: int(p.port), ContainerPort: echoPort, Protocol: "tcp"},
		sandbox.PortMapping{HostPort: int(p.port), ContainerPort: echoPort, Protocol: "udp"})
	return p
}

func (n *node) start(network *sandbox.Runtime) *pod {
	n.t.Helper()
	p := n.pod(network)
	must(n.t, p.add())
	return p
}

func (p *pod) add() error {
	result, err := p.network.Add(p.conf)
	if err == nil {
		p.addrs = sandbox.Addresses(result)
	}
	return err
}

func (p *pod) check() error { return p.network.Check(p.conf) }
func (p *pod) del() error   { return p.network.Del(p.conf) }

// serving reports what fails of the pods' masquerade and mapped ports, in both families and protocols.
func (n *node) serving(pods ...*pod) error {
	for _, p := range pods {
		for i := range p.addrs {
			for _, protocol := range []string{"tcp", "udp"} {
				if seen, err := p.Probe(protocol, netip.AddrPortFrom(routerAddrs[i], echoPort)); seen != n.addrs[i] {
					return errors.Join(fmt.Errorf("%s from %s is seen as %s", protocol, p.addrs[i], seen), err)
				}
				if _, err := n.router.Probe(protocol, netip.AddrPortFrom(n.addrs[i], p.port)); err != nil {
					return fmt.Errorf("the mapped port of %s: %w", p.addrs[i], err)
				}
			}
		}
	}
	return nil
}

func (n *node) wantError(err error, code uint, words ...string) {
	n.t.Helper()
	failure, _ := errors.AsType[*types.Error](err)
	if failure == nil || failure.Code != code || !says(failure.Error(), words) {
		n.t.Errorf("got %#v (%v), want code %d and %q", failure, err, code, words)
	}
}

func (n *node) wantRefused(command sandbox.Command, words ...string) {
	n.t.Helper()
	if result := n.Exec(command); result.Code != 2 || !says(result.Stderr, words) {
		n.t.Errorf("%s: got %+v, want exit 2 and %q", command.Args[1:3], result, words)
	}
}

func says(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
