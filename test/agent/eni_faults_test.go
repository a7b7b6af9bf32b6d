//go:build linux

package agent_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/eni"
	"github.com/plumbline-cni/plumbline/internal/lab/ec2sim"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// An assassin kills the agent at each call, once: a call that is sent again gets through.
type assassin struct {
	n *eniNode

	mu     sync.Mutex
	dead   bool
	struck map[string]bool
	// actions counts the kills.
	actions map[string]int
}

func (a *assassin) strike(call ec2sim.Call) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := call.Action + call.Params.Encode()
	if a.struck[key] {
		return nil
	}
	a.struck[key], a.dead = true, true
	a.actions[call.Action]++
	_ = a.n.agent.Kill() // it may be dead already
	return ec2sim.ErrHangUp
}

// await starts the agent again after each death, until the condition holds.
func (a *assassin) await(what string, condition func() error) {
	a.n.t.Helper()
	sandbox.Await(a.n.t, what, func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !a.dead {
			return condition()
		}
		if a.dead = false; a.n.agent != nil {
			a.n.agent.Stop(syscall.SIGKILL)
		}
		a.n.start(a.n.flags()...)
		return errors.New("the agent was killed")
	})
}

func TestENIAgentKilledAtEveryCallLeaksNothing(t *testing.T) {
	t.Parallel()
	for name, trial := range map[string]struct {
		after bool
		lag   time.Duration
	}{"before the call": {}, "before the answer, with stale reads": {true, 700 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			n := c.launchAs(ec2sim.Instance{Type: "z9.future", ENIs: 2, Addresses: 3}, ec2sim.ENI{Subnet: "subnet-nodes"}, eniSpec("allocation: {warm: 4}"))
			c.SetLag(ec2sim.Lag{Describe: trial.lag, Metadata: time.Hour})
			a := &assassin{n: n, dead: true, struck: map[string]bool{}, actions: map[string]int{}}
			if trial.after {
				c.After(a.strike)
			} else {
				c.before(a.strike)
			}
			// Nothing has leaked if the plan gives pods just what EC2 holds for them.
			settled := func(shape ...int) func() error {
				return func() error {
					stored, _ := os.ReadFile(n.path("state/plan.json"))
					for _, e := range n.enis() {
						for _, p := range e.Assigned[1:] {
							if !strings.Contains(string(stored), p.String()) {
								return fmt.Errorf("the plan lacks %s", p)
							}
						}
						if e.Device > 0 && !e.DeleteOnTermination {
							return fmt.Errorf("%s would outlive the instance", e.ID)
						}
					}
					return n.hasShape(shape...)
				}
			}
			a.await("a full pool", settled(2, 2))
			n.write("spec.yaml", eniSpec("allocation: {warm: 1, shrinkSeconds: 1}"))
			a.await("a small pool", settled(1))
			c.After(nil)
			c.before(func(ec2sim.Call) error { return nil })
			a.await("an agent", func() error { return nil })

			a.mu.Lock()
			for _, call := range c.Calls() {
				if a.actions[call.Action] == 0 {
					t.Errorf("the agent was never killed at %s", call.Action)
				}
			}
			if len(a.actions) != 10 {
				t.Errorf("it was killed at %v", a.actions)
			}
			a.mu.Unlock()
			n.pods(1)[0].works(t)
		})
	}
}

// The pool has no more use for the ENI by the time that a read shows it attached.
func TestENIAttachedUnawaresIsDetached(t *testing.T) {
	c := newCloud(t)
	n := c.launch(eniSpec("enis: {addresses: 2}, allocation: {warm: 2}"))
	c.SetLag(ec2sim.Lag{Describe: time.Hour})
	c.After(func(call ec2sim.Call) error {
		if call.Action == "AttachNetworkInterface" {
			return ec2sim.ErrHangUp
		}
		return nil
	})
	n.up(n.flags()...)
	n.awaitShape(1, 0)
	n.write("spec.yaml", eniSpec("enis: {addresses: 2}, allocation: {warm: 1, shrinkSeconds: 1}"))
	c.awaitCall("DeleteNetworkInterface", 0)
	c.SetLag(ec2sim.Lag{})
	n.awaitShape(1)
}

func TestENIStraysAreFoundWithoutTheLedger(t *testing.T) {
	c := newCloud(t)
	n := c.launch(eniSpec("allocation: {warm: 7}"))
	add := func(e ec2sim.ENI) string {
		e.Subnet = "subnet-nodes"
		made, err := c.Add(e)
		must(t, err)
		return made.ID
	}
	ours := map[string]string{eni.InstanceTag: n.in.ID}
	add(ec2sim.ENI{Tags: ours})
	unmarked, anothers := add(ec2sim.ENI{Tags: ours, Instance: n.in.ID, Device: 2}), add(ec2sim.ENI{Tags: map[string]string{eni.InstanceTag: "i-0ther"}})
	n.write("state/enis.json", `{"version": 1, "enis": [nul`)
	n.up(n.flags()...)
	sandbox.Await(t, "the stray to go, and the other to be marked", func() error {
		var have []string
		for _, e := range c.ENIs()[1:] {
			have = append(have, fmt.Sprint(e.ID, e.DeleteOnTermination))
		}
		if !slices.Equal(have, []string{unmarked + "true", anothers + "false"}) {
			return fmt.Errorf("there are %v", have)
		}
		return nil
	})
	must(t, c.Terminate(n.in.ID))
	if left := c.ENIs(); len(left) != 1 || left[0].ID != anothers {
		t.Errorf("%d ENIs outlived the instance, not just another's", len(left))
	}
}

// The fabric hands a freed address to the next node at once, while reads still show it on the first.
func TestENIStaleReadsGiveNoAddressTwice(t *testing.T) {
	c := newCloud(t)
	a, b := c.launch(eniSpec("allocation: {warm: 5}")), c.launch(eniSpec("allocation: {warm: 4}"))
	a.up(a.flags()...)
	a.awaitShape(5)
	had := a.enis()[0].Assigned
	// The view stops at this moment.
	frozen := time.Now()
	c.before(func(ec2sim.Call) error {
		lag := time.Since(frozen) - 50*time.Millisecond
		c.SetLag(ec2sim.Lag{Describe: lag, Metadata: lag})
		return nil
	})
	a.write("spec.yaml", eniSpec("allocation: {warm: 1, shrinkSeconds: 1}"))
	a.awaitShape(1)
	a.agent.Stop(syscall.SIGKILL)

	b.up(b.flags()...)
	for _, p := range b.pods(4) {
		if !prefixes.Contain(had, p.addresses[0]) {
			t.Fatalf("%s was never the first node's, so nothing is shown", p.addresses[0])
		}
	}
	unassigned := c.count("UnassignPrivateIpAddresses")
	a.up(a.flags()...)
	for _, p := range a.pods(4) {
		p.works(t)
	}
	c.awaitCall("UnassignPrivateIpAddresses", unassigned) // so the agent did read the old addresses
}

func TestENIChurnUnderThrottlingAndLostAnswers(t *testing.T) {
	c := newCloud(t)
	c.SetLag(ec2sim.Lag{Metadata: 2 * time.Second, Describe: 300 * time.Millisecond})
	var asked, done atomic.Int64
	c.before(func(call ec2sim.Call) error {
		if call.Mutates() && asked.Add(1)%3 == 0 {
			return ec2sim.ErrThrottled
		}
		return nil
	})
	c.After(func(call ec2sim.Call) error {
		if call.Mutates() && done.Add(1)%5 == 0 {
			return ec2sim.ErrInternal
		}
		return nil
	})
	nodes := []*eniNode{c.launch(eniSpec(brisk)), c.launch(eniSpec(brisk))}
	for _, n := range nodes {
		n.start(n.flags()...)
	}
	var running []*eniPod
	for round := range 3 {
		fresh := nodes[round%2].pods(4)
		for _, p := range running {
			p.works(t)
			p.remove()
		}
		running = fresh
		// The next node may get what this one gives back.
		nodes[(round+1)%2].awaitShape(2)
	}
	if !slices.ContainsFunc(c.Calls(), func(call ec2sim.Call) bool { return errors.Is(call.Err, ec2sim.ErrInternal) }) {
		t.Error("no answer was lost")
	}
}

func TestENIShortagesNameTheirCause(t *testing.T) {
	t.Parallel()
	var everyPrefix []netip.Prefix
	for i := range 16 {
		everyPrefix = append(everyPrefix, prefixes.Single(netip.AddrFrom4([4]byte{10, 0, 1, byte(16*i + 9)})))
	}
	allBut := func(free string) []netip.Prefix {
		return prefixes.Subtract(prefixes.Must("10.0.1.0/24"), prefixes.Must(free))
	}
	for name, trial := range map[string]struct {
		pool, deny string
		occupy     []netip.Prefix
		// fit is how many pods start before the shortage.
		fit         int
		cause, text string
	}{
		"exhausted":           {occupy: allBut("10.0.1.100/31"), fit: 2, cause: "subnet-exhausted", text: "subnet-nodes (10.0.1.0/24)"},
		"exhausted, prefixes": {pool: "prefixDelegation: true", occupy: allBut("10.0.1.100/31"), cause: "subnet-exhausted", text: "subnet-nodes"},
		"fragmented":          {pool: "prefixDelegation: true", occupy: everyPrefix, cause: "subnet-fragmented", text: "subnet-nodes"},
		"may not read":        {deny: "DescribeNetworkInterfaces", cause: "permission-denied", text: "ec2:DescribeNetworkInterfaces"},
		"may not assign":      {deny: "AssignPrivateIpAddresses", cause: "permission-denied", text: "ec2:AssignPrivateIpAddresses"},
		"may not create":      {pool: "enis: {addresses: 2}", deny: "CreateNetworkInterface", fit: 1, cause: "permission-denied", text: "ec2:CreateNetworkInterface"},
		"may not attach":      {pool: "enis: {addresses: 2}", deny: "AttachNetworkInterface", fit: 1, cause: "permission-denied", text: "ec2:AttachNetworkInterface"},
		"may not mark": {
			pool: "enis: {addresses: 2}", deny: "ModifyNetworkInterfaceAttribute", fit: 1, cause: "permission-denied", text: "ec2:ModifyNetworkInterfaceAttribute",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			n := c.launch(eniSpec(trial.pool))
			c.Occupy(trial.occupy...)
			c.Deny(trial.deny)
			n.start(n.flags()...)
			n.pods(trial.fit)
			n.awaitRefusal(trial.cause, trial.text)
			metric := fmt.Sprintf("pool_shortage{cause=%q}", trial.cause)
			n.awaitMetric(metric, 1)
			if trial.fit == 0 {
				sandbox.Await(t, "the cause in /readyz", func() error {
					if why := n.awaitStatus("/readyz", http.StatusServiceUnavailable); !strings.Contains(why, trial.cause) {
						return errors.New(why)
					}
					return nil
				})
			}
			c.Occupy()
			c.Deny()
			n.pods(1)[0].works(t)
			n.awaitMetric(metric, 0)
		})
	}
}

// Pods arrive while the agent is in the middle of giving addresses back.
func TestENIAddressesOnTheirWayOutGoToNoPod(t *testing.T) {
	c := newCloud(t)
	n := c.launch(eniSpec("allocation: {warm: 5}"))
	n.up(n.flags()...)
	n.awaitShape(5)
	asked, release := make(chan struct{}), make(chan struct{})
	stall := sync.OnceFunc(func() { close(asked); <-release })
	c.Before(func(call ec2sim.Call) error {
		if call.Action == "UnassignPrivateIpAddresses" {
			stall()
		}
		c.guard(call)
		return nil
	})
	resume := sync.OnceFunc(func() { close(release) })
	defer resume()
	n.write("spec.yaml", eniSpec("allocation: {warm: 1, shrinkSeconds: 1}"))
	sandbox.Await(t, "the agent to give addresses back", func() error {
		select {
		case <-asked:
			return nil
		default:
			return errors.New("it has not asked")
		}
	})
	n.agent.Stop(syscall.SIGKILL)
	// EC2 still lists all five, and so this plans with whatever the pool has not closed.
	up := n.Exec(sandbox.Command{Env: n.env, Args: []string{
		sandbox.Plumbline(t), "node", "up", n.path("spec.yaml"), "--state-dir", n.path("state"), "--run-dir", n.path("run"),
		"--cni-conf-dir", n.path("conf"), "--cni-bin-dir", n.path("bin"),
	}})
	if up.Code != 0 {
		t.Fatalf("node up: %+v", up)
	}
	pods := n.pods(3) // half of the four to spare are leaving
	n.awaitRefusal("3 in use")
	resume()
	n.awaitShape(3)
	for _, p := range pods {
		p.works(t)
	}
}

func TestENIsWithoutCredentialsServeWhatThePrimaryHas(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Assigned: prefixes.Must("10.0.1.20/32", "10.0.1.21/32")}, eniSpec(""))
	n.env = append(n.env, "AWS_ROLE_ARN=arn:aws:iam::111122223333:role/agent", "AWS_WEB_IDENTITY_TOKEN_FILE="+n.path("no-token"))
	n.up(n.flags()...)
	n.pods(1)[0].works(t)
	n.awaitRefusal("no-credentials")
	n.awaitMetric(`failing{part="ec2"}`, 1)
}

func TestENIAddressTakenByAnotherGoesToNoFurtherPod(t *testing.T) {
	c := newCloud(t)
	n := c.launchAs(ec2sim.Instance{Type: "t3.medium"}, ec2sim.ENI{Subnet: "subnet-nodes", Assigned: prefixes.Must("10.0.1.20/32", "10.0.1.21/32", "10.0.1.22/32")},
		eniSpec("allocation: {warm: 1, cooldownSeconds: 0}"))
	n.up(n.flags()...)
	robbed := n.pods(1)[0]
	n.agent.Stop(syscall.SIGTERM)
	c.Before(nil)
	form := url.Values{"Action": {"UnassignPrivateIpAddresses"}, "NetworkInterfaceId": {n.in.Primary.ID}, "PrivateIpAddress.1": {robbed.addresses[0].String()}}
	request, answer := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form.Encode())), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=operator/")
	if c.ServeHTTP(answer, request); answer.Code != http.StatusOK {
		t.Fatal(answer.Body)
	}
	n.up(n.flags()...)
	n.agent.AwaitLine("no longer lists", robbed.addresses[0].String())
	// The pool still grows, and the rig checks that each new pod's address is the node's.
	n.pods(2)
	robbed.remove()
	n.pods(1)[0].works(t)
}
