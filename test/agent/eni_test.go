//go:build linux

package agent_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent/nomad/nomadtest"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/iam"
	"github.com/plumbline-cni/plumbline/internal/eni"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const brisk = "allocation: {warm: 2, cooldownSeconds: 0, shrinkSeconds: 1}"

// grantOnly refuses every action that `render iam` leaves out, and returns those that it has.
func (n *eniNode) grantOnly() (actions []string) {
	var policy iam.Policy
	must(n.t, json.Unmarshal([]byte(n.Run(sandbox.Plumbline(n.t), "render", "iam", "--force", n.path("spec.yaml"))), &policy))
	for _, s := range policy.Statement {
		for _, action := range s.Action {
			actions = append(actions, strings.TrimPrefix(action, "ec2:"))
		}
	}
	n.cloud.before(func(call ec2sim.Call) error {
		if !slices.Contains(actions, call.Action) {
			n.t.Errorf("the policy lacks %s", call.Action)
			return ec2sim.ErrUnauthorized
		}
		return nil
	})
	return actions
}

func TestENIsFillTheInstanceAndGoAgain(t *testing.T) {
	c := newCloud(t)
	c.SetLag(ec2sim.Lag{Metadata: time.Hour, Creation: 300 * time.Millisecond, Detachment: 300 * time.Millisecond})
	n := c.launch(eniSpec("instanceType: t3.medium, " + brisk))
	granted := n.grantOnly()
	n.up(n.flags()...)
	n.awaitShape(2)

	pods := n.pods(15)
	n.awaitShape(5, 5, 5)
	for _, p := range pods {
		p.works(t)
	}
	for _, e := range n.enis()[1:] {
		if !e.DeleteOnTermination || e.Tags[eni.InstanceTag] != n.in.ID || !slices.Equal(e.Groups, n.in.Primary.Groups) || e.Subnet != "subnet-nodes" {
			t.Errorf("the agent made %+v", e)
		}
	}
	n.awaitRefusal("15 in use", "instance-full", "t3.medium takes 3 ENIs of 6 addresses")
	n.awaitMetric(`pool_shortage{cause="instance-full"}`, 1)
	n.awaitMetric(`pool_addresses{family="ipv4",state="used"}`, 15)
	n.prints([]string{"node", "status"}, 0, `and 12 more +15 of 15 \(100%\), and the agent cannot get more: instance-full`)

	// One pod on the last ENI keeps it, and its address, through the shrinking.
	last := n.enis()[2]
	stays := slices.IndexFunc(pods, func(p *eniPod) bool { return prefixes.Contain(last.Assigned, p.addresses[0]) })
	for i, p := range pods {
		if i != stays {
			p.remove()
		}
	}
	n.awaitShape(2, 1)
	pods[stays].works(t)
	pods[stays].remove()
	n.awaitShape(2)
	n.awaitMetric(`pool_shortage{cause="instance-full"}`, 0)

	for _, action := range granted {
		if c.count(action) == 0 && action != "CreateTags" { // which is part of creating
			t.Errorf("the policy has %s, which the agent never called", action)
		}
	}
}

// More pods than stand warm arrive at once, and none is turned away.
func TestENIBurstWaitsForThePool(t *testing.T) {
	c := newCloud(t)
	n := c.launch(eniSpec("prefixDelegation: true, enis: {addresses: 2}, allocation: {warm: 1}"))
	n.up(n.flags()...)
	before := len(c.Calls())
	var burst sync.WaitGroup
	for range 24 {
		burst.Go(func() {
			if _, err := n.tryPod(); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	// An ENI is created, attached, marked and given a prefix. The agent may have got a second ahead of demand.
	if calls := slices.DeleteFunc(c.Calls()[before:], func(call ec2sim.Call) bool { return !call.Mutates() }); len(calls) > 8 {
		t.Errorf("it took %v", calls)
	}
}

func TestENIPoolServesWithoutTheAgent(t *testing.T) {
	c := newCloud(t)
	n := c.launch(eniSpec("enis: {count: 1, addresses: 4}, allocation: {warm: 3, cooldownSeconds: 3600}"))
	n.up(n.flags()...)
	n.awaitShape(3)
	n.agent.Stop(syscall.SIGKILL)
	calls := len(c.Calls())

	first := n.pods(1)[0]
	first.works(t)
	first.remove()
	for _, p := range n.pods(2) {
		if p.works(t); p.addresses[0] == first.addresses[0] {
			t.Errorf("%s was reused during its cooldown", p.addresses[0])
		}
	}
	n.awaitRefusal("2 in use, 1 cooling down", "is not running")
	if more := c.Calls()[calls:]; len(more) > 0 {
		t.Errorf("with no agent, EC2 got %v", more)
	}

	// Started again, the agent finds nothing to change. The cooldown is the spec's of the moment.
	n.write("spec.yaml", eniSpec("enis: {count: 1, addresses: 4}, allocation: {warm: 3, cooldownSeconds: 1}"))
	n.up(n.flags()...)
	if p := n.pods(1)[0]; p.addresses[0] != first.addresses[0] {
		t.Errorf("the last pod got %s, not %s", p.addresses[0], first.addresses[0])
	}
	if slices.ContainsFunc(c.Calls()[calls:], ec2sim.Call.Mutates) {
		t.Errorf("the restart made %v", c.Calls()[calls:])
	}

	n.agent.Stop(syscall.SIGTERM)
	n.Run(sandbox.Plumbline(t), "node", "down", "--force", "--state-dir", n.path("state"), "--cni-conf-dir", n.path("conf"))
	for _, dir := range []string{"state", "run"} {
		if left, _ := os.ReadDir(n.path(dir)); len(left) > 0 {
			t.Errorf("node down left %v in %s", left, dir)
		}
	}
}

func TestENIPrefixesInBothFamiliesOnNomad(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "z9.future", ENIs: 2, Addresses: 2}, ec2sim.ENI{Subnet: "subnet-dual"},
		eniSpec("prefixDelegation: true, "+brisk, "orchestrator: nomad", "pods: {families: [ipv4, ipv6]}",
			"network: {provider: aws, subnets: [{name: s, cidrs: [10.0.2.0/24, '2001:db8:0:2::/64']}]}"))
	n.grantOnly()
	nomad := nomadtest.New(token)
	n.join(nomad)
	n.env = append(n.env, n.in.Env...)
	n.up("--resync", "10s")
	n.awaitMeta(nomad, "ready=true", "families=ipv4-ipv6")
	pods := n.pods(17)
	n.awaitShape(1, 1)
	enis := n.enis()
	if v4, v6 := enis[1].Prefixes(cluster.IPv4), enis[0].Prefixes(cluster.IPv6); len(v4) != 1 || v4[0].Bits() != 28 || len(v6) != 1 || v6[0].Bits() != 80 {
		t.Errorf("the ENIs hold %v and %v", enis[0].Assigned, enis[1].Assigned)
	}
	pods[0].works(t)
	pods[16].works(t)
	for _, p := range pods[2:] {
		p.remove()
	}
	n.awaitShape(1)
	pods[0].works(t)
}

func TestENISingleIPv6Addresses(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "t3.nano"}, ec2sim.ENI{Subnet: "subnet-dual"},
		eniSpec("allocation: {warm: 1, cooldownSeconds: 0, shrinkSeconds: 1}", "pods: {families: [ipv6]}",
			"network: {provider: aws, subnets: [{name: s, cidrs: [10.0.2.0/24, '2001:db8:0:2::/64']}]}"))
	n.up(n.flags()...)
	pods := n.pods(2) // a t3.nano takes 2 ENIs of 2 addresses
	for _, p := range pods {
		p.works(t)
	}
	pods[0].remove()
	pods[1].remove()
	n.awaitShape(0)
}

func TestENIsInPodSubnetsOnKubernetes(t *testing.T) {
	c := newCloud(t)
	spec := func(groups string) string {
		return eniSpec("podSubnets: [far, near], allocation: {warm: 1, securityGroups: ["+groups+"]}",
			"network: {provider: aws, subnets: [{name: nodes, cidrs: [10.0.1.0/24]}, {name: far, cidrs: [100.64.1.0/24]}, {name: near, cidrs: [100.64.2.0/24]}]}")
	}
	n := c.launch(spec("sg-0c"))

	// The kubelet is told first, as it has to start the agent.
	up := n.Exec(sandbox.Command{Env: n.env, Args: []string{
		sandbox.Plumbline(t), "node", "up", n.path("spec.yaml"), "--kubelet-dir", n.path("kubelet"), "--state-dir", n.path("state"), "--cni-conf-dir", n.path("conf"),
	}})
	if up.Code != 0 || !strings.Contains(up.Stderr, "left to the agent") || !strings.Contains(up.Stdout, "50-plumbline.conf") {
		t.Errorf("node up on a bare instance: %+v", up)
	}
	api := sandbox.ServeNodes(t, n.Host)
	api.Put("self", "", "")
	n.env = append(n.env, "NODE_NAME=self")
	n.up("--kubeconfig", api.Kubeconfig, "--resync", "10s")
	p := n.pods(1)[0]
	p.works(t)
	enis := n.enis()
	if len(enis[0].Assigned) != 1 || enis[1].Subnet != "subnet-pods" || !slices.Equal(enis[1].Groups, []string{"sg-0c"}) {
		t.Errorf("the ENIs are %+v and %+v", enis[0], enis[1])
	}
	n.write("spec.yaml", spec("sg-0e, sg-0d"))
	sandbox.Await(t, "the new groups", func() error {
		if enis := n.enis(); !slices.Equal(enis[1].Groups, []string{"sg-0d", "sg-0e"}) || !slices.Equal(enis[0].Groups, n.in.Primary.Groups) {
			return fmt.Errorf("they are %v and %v", enis[0].Groups, enis[1].Groups)
		}
		return nil
	})
}

func TestENIsOfOthersAreLeftAlone(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "z9.future", ENIs: 5, Addresses: 2}, ec2sim.ENI{Subnet: "subnet-nodes"},
		eniSpec("allocation: {warm: 1, cooldownSeconds: 0, shrinkSeconds: 1}"))
	var others []ec2sim.ENI
	for i, tags := range []map[string]string{{eni.NoManageTag: "true"}, {eni.UnmanagedTag: "true"}, nil} {
		own := netip.AddrFrom4([4]byte{10, 0, 1, byte(200 + 2*i)})
		e, err := c.Add(ec2sim.ENI{
			Subnet: "subnet-nodes", Instance: n.in.ID, Device: []int{1, 3, 4}[i], Tags: tags, Assigned: prefixes.Singles([]netip.Addr{own, own.Next()}),
		})
		must(t, err)
		others = append(others, e)
	}
	n.up(n.flags()...)
	pods := n.pods(3) // the primary ENI's, the untagged one's and a new one's
	n.awaitRefusal("instance-full")
	for _, p := range pods {
		if p.works(t); prefixes.Contain(slices.Concat(others[0].Assigned, others[1].Assigned), p.addresses[0]) {
			t.Errorf("a pod got %s of an unmanaged ENI", p.addresses[0])
		}
		p.remove()
	}
	n.awaitShape(0, 1, 1, 1)

	// The metadata service knows no tags, so node up goes by the agent's word.
	up := n.Exec(sandbox.Command{Env: n.env, Args: []string{sandbox.Plumbline(t), "node", "up", n.path("spec.yaml"), "--dry-run", "--state-dir", n.path("state")}})
	if strings.Contains(up.Stdout, "10.0.1.201") || !strings.Contains(up.Stdout, "10.0.1.205") {
		t.Errorf("node up plans %+v", up)
	}
	for i, e := range others {
		for _, call := range c.Calls() {
			if text := call.Params.Encode(); strings.Contains(text, e.ID) || strings.Contains(text, e.Attachment) {
				t.Errorf("%s names another's ENI: %s", call.Action, text)
			}
		}
		if link := n.Link("ens" + e.Attachment[len(e.Attachment)-4:]); i < 2 && link.Attrs().RawFlags&syscall.IFF_UP != 0 {
			t.Errorf("the link of %s was brought up", e.ID)
		}
	}
}

func TestENIAllocationCanBeOff(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Assigned: prefixes.Must("10.0.1.20/32", "10.0.1.21/32")},
		eniSpec("allocation: false"))
	n.up(n.flags()...)
	n.pods(1)[0].works(t)
	n.awaitRefusal("no address is free")
	n.awaitStatus("/readyz", http.StatusOK)
	if calls := c.Calls(); len(calls) > 0 {
		t.Errorf("EC2 got %v", calls)
	}
}
