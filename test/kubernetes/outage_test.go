//go:build e2e && linux

package kubernetes_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// keepConnections talks on open connections, and opens new ones, all through a rolling
// update, an outage of the API server and an agent's crash during that outage.
func (s *site) keepConnections(t *testing.T) {
	stopTalking, stopWatching := s.talk(t), s.n1.watchRoutes(t)
	defer stopTalking()

	// Without --api-server the pods are replaced, by ones that use the ClusterIP.
	afterRestart(t, func() { s.install(t, clusterSpec) }, s.n1, s.n2)
	s.kubectl(t, "", "-n", "kube-system", "rollout", "status", "daemonset/plumbline", "--timeout", patience.String())

	s.server.Stop(os.Kill)
	await(t, "the agent to miss the API server", logged(s.n1, "is unreachable"))
	crashing := s.n1.agent()
	if crashing == 0 {
		t.Fatal("the agent ended with the API server")
	}
	afterRestart(t, func() { must(t, syscall.Kill(crashing, syscall.SIGKILL)) }, s.n1)
	s.startServer(t)

	s.create(t, "/api/v1/nodes", nodeObject("late", "10.99.0.201", "10.244.200.0/24"))
	s.n1.awaitRoute(t, "10.244.200.0/24", true)
	s.n2.awaitRoute(t, "10.244.200.0/24", true)
	if lost := stopWatching(); len(lost) > 0 {
		t.Errorf("n1 lost its routes to %v on the way", lost)
	}
	s.remove(t, "/api/v1/nodes/late")
	s.n1.awaitRoute(t, "10.244.200.0/24", false)
}

// afterRestart ends the node's agent by end, and waits for a new one to find the node ready.
func afterRestart(t *testing.T, end func(), nodes ...*node) {
	t.Helper()
	starts := map[*node]string{}
	for _, n := range nodes {
		starts[n], _, _ = strings.Cut(n.agentLog(), "\n")
	}
	end()
	for _, n := range nodes {
		await(t, "a new agent on "+n.name, func() error {
			if log := n.agentLog(); strings.HasPrefix(log, starts[n]) || !strings.Contains(log, "ready=true") {
				return fmt.Errorf("the latest log is:\n%s", log)
			}
			return nil
		})
	}
}

func (s *site) talk(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var talkers sync.WaitGroup
	for family := range 2 {
		for _, to := range []string{s.b.addresses[family].String(), clusterIPs[family], outsideAddresses[family]} {
			stream, err := s.a.Dial("tcp", at(to))
			must(t, err)
			// Nothing resends a datagram, so even one lost packet shows.
			datagrams := stream
			if to != clusterIPs[family] {
				datagrams, err = s.a.Dial("udp", at(to))
				must(t, err)
			}
			talkers.Go(func() {
				for round := 0; ctx.Err() == nil; round++ {
					_, errStream := stream.Seen()
					_, errDatagram := datagrams.Seen()
					var errNew error
					if round%20 == 0 {
						_, errNew = s.a.Probe("tcp", at(to))
					}
					if err := errors.Join(errStream, errDatagram, errNew); err != nil {
						t.Errorf("to %s, in round %d: %v", to, round, err)
						return
					}
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
	}
	return func() { cancel(); talkers.Wait() }
}

// watchRoutes notes each route that the node loses until stop is called.
func (n *node) watchRoutes(t *testing.T) (stop func() []string) {
	updates, done := make(chan netlink.RouteUpdate, 4096), make(chan struct{})
	n.Must(func() error { return netlink.RouteSubscribe(updates, done) })
	t.Cleanup(func() { close(done) })
	return func() (lost []string) {
		for len(updates) > 0 {
			if u := <-updates; u.Type == syscall.RTM_DELROUTE {
				lost = append(lost, u.Dst.String())
			}
		}
		return lost
	}
}

// testUninstall leaves the cluster without agents.
func (s *site) testUninstall(t *testing.T) {
	defer s.talk(t)()
	s.remove(t, "/apis/apps/v1/namespaces/kube-system/daemonsets/plumbline") // no garbage collector runs, to take its pods
	s.kubectl(t, "", "-n", "kube-system", "delete", "pods", "-l", "app.kubernetes.io/name=plumbline")
	if s.n1.agent() != 0 {
		t.Fatal("an agent still runs")
	}
	s.n1.createPod(t, "c")
	awaitSeen(t, s.awaitPod(t, "c").Host, s.b.addresses[0].String())
}
