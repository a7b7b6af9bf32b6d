//go:build linux

package agent_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A cloud is a VPC whose agents allocate. Every test on it fails if a pod gets an address that its
// node lacks or another pod has, or if EC2 is asked to take back one that a pod has.
type cloud struct {
	*sandbox.VPC
	t *testing.T

	mu   sync.Mutex
	pods map[netip.Addr]*eniNode
}

// vpcEcho is in the VPC, so that pods reach it by their own ENI and address.
var vpcEcho = netip.MustParseAddrPort("10.0.9.9:7")

func newCloud(t *testing.T) *cloud {
	t.Parallel()
	c := &cloud{t: t, pods: map[netip.Addr]*eniNode{}, VPC: sandbox.NewVPC(t, prefixes.Must("10.0.0.0/16", "100.64.0.0/16", "2001:db8::/56"),
		ec2sim.Subnet{ID: "subnet-nodes", CIDRs: prefixes.Must("10.0.1.0/24")},
		ec2sim.Subnet{ID: "subnet-dual", CIDRs: prefixes.Must("10.0.2.0/24", "2001:db8:0:2::/64")},
		ec2sim.Subnet{ID: "subnet-far", Zone: ec2sim.Region + "b", CIDRs: prefixes.Must("100.64.1.0/24")},
		ec2sim.Subnet{ID: "subnet-pods", CIDRs: prefixes.Must("100.64.2.0/24")},
	)}
	c.Router.Address("lo", "10.0.9.9/32", "2001:db8:0:9::9/128")
	c.Router.Echo(vpcEcho.Port())
	c.before(func(ec2sim.Call) error { return nil })
	return c
}

// before sets the hook, behind the guard of addresses in use.
func (c *cloud) before(hook ec2sim.Hook) {
	c.Before(func(call ec2sim.Call) error {
		c.guard(call)
		return hook(call)
	})
}

func (c *cloud) guard(call ec2sim.Call) {
	var going []netip.Prefix
	for _, e := range c.ENIs() {
		for _, p := range e.Assigned {
			named := func(values []string) bool { return values[0] == p.String() || values[0] == p.Addr().String() }
			unassigned := false
			for _, values := range call.Params {
				unassigned = unassigned || strings.HasPrefix(call.Action, "Unassign") && call.Params.Get("NetworkInterfaceId") == e.ID && named(values)
			}
			if unassigned || call.Action == "DetachNetworkInterface" && call.Params.Get("AttachmentId") == e.Attachment {
				going = append(going, p)
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for a := range c.pods {
		if prefixes.Contain(going, a) {
			c.t.Errorf("%s takes %s from a running pod", call.Action, a)
		}
	}
}

func (c *cloud) count(action string) (n int) {
	for _, call := range c.Calls() {
		if call.Action == action {
			n++
		}
	}
	return n
}

func (c *cloud) awaitCall(action string, beyond int) {
	c.t.Helper()
	sandbox.Await(c.t, action, func() error {
		if c.count(action) <= beyond {
			return errors.New("it has not been called")
		}
		return nil
	})
}

type eniNode struct {
	*node
	cloud *cloud
	in    *sandbox.Instance
}

// eniSpec takes the keys of the one pool, and further lines. Without any, the network is left to discovery.
func eniSpec(pool string, more ...string) string {
	return "apiVersion: plumbline/v1\nnodes: [{name: p, pods: {addresses: aws-eni}, " + pool + "}]\n" +
		cmp.Or(strings.Join(more, "\n"), "network: {provider: aws}")
}

// launch starts a t3.medium, which takes 3 ENIs of 6 addresses, with one bare ENI.
func (c *cloud) launch(spec string) *eniNode {
	return c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Groups: []string{"sg-0a", "sg-0b"}}, spec)
}

func (c *cloud) launchAs(instance ec2sim.Instance, primary ec2sim.ENI, spec string) *eniNode {
	in := c.Launch(sandbox.NewHost(c.t, "node"), instance, primary)
	n := &eniNode{&node{Host: in.Host, t: c.t, name: in.Name(), dir: c.t.TempDir(), env: in.Env, address: in.Primary.Assigned[0].Addr()}, c, in}
	n.write("spec.yaml", spec)
	n.write("members.yaml", fmt.Sprintf("- {name: self, addresses: [%s]}\n", n.address))
	return n
}

func (n *eniNode) flags() []string {
	return []string{"--members", n.path("members.yaml"), "--resync", "10s"}
}

// enis lists those that are attached, by device.
func (n *eniNode) enis() []*ec2sim.ENI {
	all := slices.DeleteFunc(n.cloud.ENIs(), func(e *ec2sim.ENI) bool { return e.Instance != n.in.ID })
	slices.SortFunc(all, func(a, b *ec2sim.ENI) int { return a.Device - b.Device })
	return all
}

// awaitShape waits until the node's ENIs have so many secondary IPv4 addresses and prefixes each, and no ENI is unattached.
func (n *eniNode) awaitShape(want ...int) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint("ENIs that hold ", want), func() error { return n.hasShape(want...) })
}

func (n *eniNode) hasShape(want ...int) error {
	var have []int
	for _, e := range n.enis() {
		have = append(have, len(e.Addresses(cluster.IPv4))-1+len(e.Prefixes(cluster.IPv4)))
	}
	if !slices.Equal(have, want) {
		return fmt.Errorf("they hold %v", have)
	}
	if slices.ContainsFunc(n.cloud.ENIs(), func(e *ec2sim.ENI) bool { return e.Instance == "" }) {
		return errors.New("an ENI is unattached")
	}
	return nil
}

type eniPod struct {
	*sandbox.Host
	addresses []netip.Addr
	remove    func()
}

// tryPod sends ADD, once the CNI file is there.
func (n *eniNode) tryPod() (*eniPod, error) {
	n.t.Helper()
	var list []byte
	sandbox.Await(n.t, "the CNI file", func() (err error) {
		list, err = os.ReadFile(n.path(cniFile))
		return err
	})
	p, runtime, c := &eniPod{Host: sandbox.NewPod(n.t, "pod")}, n.Runtime(string(list), n.path("bin")), n.cloud
	attachment := sandbox.Attachment(p.Host)
	result, err := runtime.Add(attachment)
	if err != nil {
		return nil, err
	}
	p.addresses = sandbox.Addresses(result)
	enis := n.enis()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range p.addresses {
		if other := c.pods[a]; other != nil {
			n.t.Errorf("a pod on %s got %s, which one on %s has", n.name, a, other.name)
		}
		if !slices.ContainsFunc(enis, func(e *ec2sim.ENI) bool { return prefixes.Contain(e.Assigned[1:], a) }) {
			n.t.Errorf("a pod on %s got %s, which EC2 has not assigned to that node", n.name, a)
		}
		c.pods[a] = n
	}
	p.remove = func() {
		c.mu.Lock()
		for _, a := range p.addresses {
			delete(c.pods, a)
		}
		c.mu.Unlock()
		must(n.t, runtime.Del(attachment))
	}
	return p, nil
}

// pods starts so many, trying again as a kubelet does if the agent has been slow.
func (n *eniNode) pods(count int) (pods []*eniPod) {
	n.t.Helper()
	for range count {
		sandbox.Await(n.t, "a pod", func() error {
			p, err := n.tryPod()
			if err == nil {
				pods = append(pods, p)
			}
			return err
		})
	}
	return pods
}

// awaitRefusal waits for an ADD that fails with all the texts. No ADD may succeed.
func (n *eniNode) awaitRefusal(texts ...string) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint("an error with ", texts), func() error {
		p, err := n.tryPod()
		if err == nil {
			n.t.Fatalf("a pod got %v", p.addresses)
		}
		if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
			return err
		}
		return nil
	})
}

// works checks that the VPC takes the pod's packets, which it does only from the ENI that has their source.
func (p *eniPod) works(t *testing.T) {
	t.Helper()
	for _, a := range p.addresses {
		to := cluster.Pick(cluster.FamilyOf(a), vpcEcho, netip.MustParseAddrPort("[2001:db8:0:9::9]:7"))
		if seen, err := p.Probe("tcp", to); err != nil || seen != a {
			t.Errorf("the pod at %s is seen as %s: %v", a, seen, err)
		}
	}
}
