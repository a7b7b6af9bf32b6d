package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// allocates reports whether the node boots with one bare ENI, and runs the agent to get more. With only
// the two usual pods it would put both on that ENI, and the flows by another would go untried.
// Workloads need their addresses known beforehand.
func (l *lab) allocates(n *fleet.Node) bool {
	_, limited := n.Pool.ENICapacity()
	return len(n.Pods) > fleet.PodsPerNode && n.Pool.Allocates() && limited && !playsAnother(n) && len(l.Cluster.Manifests.Workloads) == 0
}

// allocate has the agents get addresses for their nodes' pods, and predicts the flows again for what they got.
func (l *lab) allocate() error {
	nodes := slices.DeleteFunc(slices.Clone(l.Nodes), func(n *fleet.Node) bool { return !l.allocates(n) })
	if len(nodes) == 0 {
		return nil
	}
	l.sayf("running the agent on nodes with one bare ENI (%d), and attaching their pods", len(nodes))
	if err := l.nameFamilies(nodes); err != nil {
		return err
	}
	if err := eachNode(nodes, l.fillNode); err != nil {
		return err
	}
	for _, n := range nodes {
		calls := slices.DeleteFunc(l.ec2.Calls(), func(c ec2sim.Call) bool { return c.Instance != l.instanceID(n) })
		l.sayf("%q is filled (pods: %d, ENIs with pods: %d, calls to EC2: %d)", n.Name, len(n.Pods), l.adopt(n), len(calls))
	}
	world, err := reach.New(l.Fleet)
	if err == nil {
		l.predictions = check.Run(world).Flows
	}
	return err
}

// fillNode runs the agent until the node's pods are attached. It then ends, so that the ENIs stay as they are.
func (l *lab) fillNode(n *fleet.Node) error {
	return l.withAgent(n, func() error { return l.attachPods(n) })
}

// withAgent runs the agent on the node for as long as work takes.
func (l *lab) withAgent(n *fleet.Node, work func() error) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cmd := l.command(ctx, n, "agent", "--listen=")
	cmd.Args = append(cmd.Args, l.agentArgs(n)...)
	var said strings.Builder
	cmd.Stderr, cmd.WaitDelay = &said, stepLimit
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := l.nodes[n].Do(cmd.Start); err != nil {
		return fmt.Errorf("start the agent on the lab's %s: %w", n.Name, err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // its log says more
	}()
	err := awaitFile(l.conflistPath(n), ended)
	if err == nil {
		err = work()
	}
	stop()
	<-ended
	if err != nil {
		complaints := slices.DeleteFunc(strings.Split(said.String(), "\n"), func(line string) bool { return strings.Contains(line, "level=INFO") })
		return fmt.Errorf("%w\nthe agent on %s said:\n%s", err, n.Name, strings.TrimSpace(strings.Join(complaints, "\n")))
	}
	return nil
}

func awaitFile(path string, ended <-chan struct{}) error {
	limit := time.After(stepLimit)
	for {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		select {
		case <-ended:
			return errors.New("the agent ended before it had set its node up")
		case <-limit:
			return fmt.Errorf("the agent did not set its node up in %s", stepLimit)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
