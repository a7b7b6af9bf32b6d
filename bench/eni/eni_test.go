//go:build linux

// Package eni measures what ENI allocation costs: in calls to EC2, and in a pod's start.
package eni

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"

	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	// idleFor is long enough for one of the reads that come every 60 to 75 seconds.
	idleFor = 80 * time.Second
	pods    = 100
)

// A node is an instance in a VPC of its own, with the agent running.
type node struct {
	*sandbox.Runtime
	b   *testing.B
	vpc *sandbox.VPC
	dir string
}

func start(b *testing.B, instanceType, spec string) *node {
	n := &node{b: b, dir: b.TempDir(), vpc: sandbox.NewVPC(b, prefixes.Must("10.0.0.0/16"), ec2sim.Subnet{ID: "subnet-a", CIDRs: prefixes.Must("10.0.0.0/20")})}
	in := n.vpc.Launch(sandbox.NewHost(b, "node"), ec2sim.Instance{Type: instanceType}, ec2sim.ENI{Subnet: "subnet-a"})
	path := func(name string) string { return filepath.Join(n.dir, name) }
	member := fmt.Sprintf("- {name: a, addresses: [%s], podCIDRs: [10.244.0.0/24]}", in.Primary.Assigned[0].Addr())
	agent := in.Start("agent", sandbox.Command{Env: in.Env, Args: []string{
		sandbox.Plumbline(b), "agent", sandbox.WriteFile(b, path("spec.yaml"), "apiVersion: plumbline/v1\nnetwork: {provider: aws}\n"+spec),
		"--members", sandbox.WriteFile(b, path("members.yaml"), member),
		"--state-dir", path("state"), "--run-dir", path("run"), "--cni-conf-dir", path("conf"), "--cni-bin-dir", path("bin"),
	}})
	agent.AwaitLine("ready=true")
	list, err := os.ReadFile(path("conf/10-plumbline.conflist"))
	n.must(err)
	n.Runtime = in.Runtime(string(list), path("bin"))
	n.settle()
	return n
}

func (n *node) must(err error) {
	n.b.Helper()
	if err != nil {
		n.b.Fatal(err)
	}
}

// settle waits until EC2 has had no call for two seconds.
func (n *node) settle() {
	sandbox.Await(n.b, "the agent to rest", func() error {
		if calls := n.vpc.Calls(); len(calls) > 0 && time.Since(calls[len(calls)-1].At) < 2*time.Second {
			return errors.New("it still calls EC2")
		}
		return nil
	})
}

func (n *node) pods() []*libcni.RuntimeConf {
	all := make([]*libcni.RuntimeConf, pods)
	for i := range all {
		all[i] = sandbox.Attachment(sandbox.NewPod(n.b, "pod"))
	}
	return all
}

func eniSpec(pool string) string { return "pods: {addresses: aws-eni}\nnodes: [{" + pool + "}]" }

func BenchmarkENI(b *testing.B) {
	idle := start(b, "t3.medium", eniSpec(""))
	since, before := time.Now(), len(idle.vpc.Calls())

	fmt.Println()
	for _, atOnce := range []int{1, 10, pods} {
		burst(b, atOnce)
	}
	add(b)

	time.Sleep(idleFor - time.Since(since))
	calls := idle.vpc.Calls()
	mutating, least := 0, time.Since(since)
	for i := before; i < len(calls); i++ {
		if least = min(least, calls[i].At.Sub(calls[i-1].At)); calls[i].Mutates() {
			mutating++
		}
	}
	fmt.Printf("idle for %.0f s: %d mutating calls (target 0); %d reads, at least %.0f s after the call before (target 60 or more)\n",
		time.Since(since).Seconds(), mutating, len(calls)-before-mutating, least.Seconds())
}

// burst starts pods on a t3.medium, whose primary ENI holds only 80 of them. No ADD may fail.
func burst(b *testing.B, atOnce int) {
	n := start(b, "t3.medium", eniSpec("prefixDelegation: true"))
	before, queue := len(n.vpc.Calls()), make(chan *libcni.RuntimeConf, pods)
	for _, pod := range n.pods() {
		queue <- pod
	}
	close(queue)
	began := time.Now()
	var runtimes sync.WaitGroup
	for range atOnce {
		runtimes.Go(func() {
			for pod := range queue {
				if _, err := n.Add(pod); err != nil {
					b.Error(err)
				}
			}
		})
	}
	runtimes.Wait()
	took := time.Since(began)
	n.settle()
	fmt.Printf("%d pods with prefixes, %d at a time, in %.1f s: %d calls (target 15 or fewer), after %d at the agent's start\n",
		pods, atOnce, took.Seconds(), len(n.vpc.Calls())-before, before)
}

// add has the nodes take turns, so that whatever else the machine does falls on all alike.
func add(b *testing.B) {
	nodes := []*node{
		start(b, "m5.4xlarge", "pods: {addresses: node-blocks, cidrs: [10.244.0.0/16]}"),
		start(b, "m5.4xlarge", eniSpec("prefixDelegation: true, allocation: {minimum: 128}")),
		start(b, "m5.4xlarge", eniSpec("allocation: {minimum: 110}")),
	}
	var waiting [][]*libcni.RuntimeConf
	for _, n := range nodes {
		waiting = append(waiting, n.pods())
	}
	times := make([][]time.Duration, len(nodes))
	for round := range pods {
		for turn := range nodes {
			i := (round + turn) % len(nodes)
			began := time.Now()
			_, err := nodes[i].Add(waiting[i][round])
			times[i] = append(times[i], time.Since(began))
			nodes[i].must(err)
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[pods/2].Seconds() * 1000 }
	for i, name := range []string{"prefixes", "single addresses"} {
		fmt.Printf("ADD from a warm pool of %s: %.1f ms, %.2f times node-blocks' %.1f ms (target 1.3 or less)\n", name, median(i+1), median(i+1)/median(0), median(0))
	}
}
