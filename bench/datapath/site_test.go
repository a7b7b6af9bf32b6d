//go:build linux

package datapath

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const (
	nearRange, farRange = "172.26.64.0/20", "172.26.80.0/20"
	podPort, firstPort  = 8080, 20000
)

// A path is one of the ways to a site's server.
type path string

const (
	sameNode    path = "same node"
	acrossNodes path = "across nodes"
	mappedPort  path = "mapped port"
)

// A site is one contender's network. Its node has the given number of pods.
//
//	outsider ── node ────────── far node
//	             │  │  └ others     │
//	        client  server         pod
type site map[path]*line

// A network attaches one node's pods. Pod i has the host port firstPort+i.
type network interface {
	// add attaches the next pod.
	add() pod
	// fill attaches pods that stay silent, until there are so many.
	fill(pods int)
}

// A contender makes a node's network.
type contender func(b *testing.B, node *sandbox.Host, cidr string) network

type pod struct {
	*sandbox.Host
	addr netip.Addr
	port int
}

func newSite(b *testing.B, c contender, pods int) site {
	node, far, outsider := sandbox.NewHost(b, "node"), sandbox.NewHost(b, "far"), sandbox.NewHost(b, "outsider")
	sandbox.Wire(node, "eth0", far, "eth0")
	sandbox.Wire(node, "eth1", outsider, "eth0")
	node.Address("eth0", "10.0.0.2/24")
	far.Address("eth0", "10.0.0.3/24")
	node.Address("eth1", "10.0.1.2/24")
	outsider.Address("eth0", "10.0.1.1/24")
	node.Route(farRange, "10.0.0.3")
	far.Route(nearRange, "10.0.0.2")

	// Where rules are a list, the pods in its middle pay what the average pod does.
	near := c(b, node, nearRange)
	near.fill(pods/2 - 1)
	server, client := near.add(), near.add()
	near.fill(pods)
	listener := listen(b, server.Host)
	return site{
		sameNode:    newLine(b, client.Host, server.addr, podPort, listener),
		acrossNodes: newLine(b, c(b, far, farRange).add().Host, server.addr, podPort, listener),
		mappedPort:  newLine(b, outsider, netip.MustParseAddr("10.0.1.2"), server.port, listener),
	}
}

// newBareSite has no node: one veth pair stands for every path.
func newBareSite(b *testing.B) site {
	client, server := sandbox.NewHost(b, "client"), sandbox.NewHost(b, "server")
	sandbox.Wire(client, "eth0", server, "eth0")
	client.Address("eth0", "10.0.0.1/24")
	server.Address("eth0", "10.0.0.2/24")
	l := newLine(b, client, netip.MustParseAddr("10.0.0.2"), podPort, listen(b, server))
	return site{sameNode: l, acrossNodes: l, mappedPort: l}
}

// plugins is a network whose every pod goes through ADD.
type plugins struct {
	b       *testing.B
	runtime *sandbox.Runtime
	pods    int
}

func plumbline(b *testing.B, node *sandbox.Host, cidr string) network {
	return &plugins{b: b, runtime: node.Runtime(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "bench", "plugins": [
		{"type": "plumbline-cni", "cidrs": [%q], "runDir": %q, "capabilities": {"portMappings": true}}]}`,
		cidr, "/run/"+node.Name()), sandbox.PluginDir(b))}
}

func (p *plugins) add() pod { return p.addBy(p.runtime) }

func (p *plugins) addBy(runtime *sandbox.Runtime) pod {
	host, port := sandbox.NewPod(p.b, "pod"), firstPort+p.pods
	// Or a bridge floods each pod's router solicitations to all the others, during anyone's turn.
	host.SetSysctl("net/ipv6/conf/default/disable_ipv6", "1")
	result, err := runtime.Add(sandbox.Attachment(host,
		sandbox.PortMapping{HostPort: port, ContainerPort: podPort, Protocol: "tcp"},
		sandbox.PortMapping{HostPort: port, ContainerPort: podPort, Protocol: "udp"}))
	if err != nil {
		p.b.Fatal(err)
	}
	p.pods++
	return pod{host, sandbox.Addresses(result)[0], port}
}

func (p *plugins) fill(pods int) {
	for p.pods < pods {
		p.add()
	}
}
