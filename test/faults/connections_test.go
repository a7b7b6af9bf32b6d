//go:build linux

package faults_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A chatter keeps repeating its exchanges. A connection that was silent during a gap in the rules would not notice it.
type chatter struct {
	t      *testing.T
	group  sync.WaitGroup
	stop   atomic.Bool
	counts []*atomic.Int64
}

func (c *chatter) repeat(what string, exchange func() error) {
	count := new(atomic.Int64)
	c.counts = append(c.counts, count)
	c.group.Go(func() {
		for !c.stop.Load() {
			if err := exchange(); err != nil {
				c.t.Errorf("%s: %v", what, err)
				c.stop.Store(true)
			}
			count.Add(1)
			time.Sleep(5 * time.Millisecond)
		}
	})
}

func (c *chatter) hold(what string, from *sandbox.Host, to netip.AddrPort, source netip.Addr) {
	c.t.Helper()
	conn, err := from.Dial("tcp", to)
	must(c.t, err)
	c.repeat(fmt.Sprint(what, " to ", to), func() error {
		seen, err := conn.Seen()
		if err == nil && seen != source {
			return fmt.Errorf("seen as %s, not %s", seen, source)
		}
		return err
	})
}

// outlive returns once each has made a whole exchange that began after the event.
func (c *chatter) outlive(event string) {
	c.t.Helper()
	for _, count := range c.counts {
		for goal := count.Load() + 2; count.Load() < goal && !c.stop.Load(); {
			time.Sleep(5 * time.Millisecond)
		}
	}
	if c.stop.Load() {
		c.t.Fatalf("lost across %s", event)
	}
}

// nextRelease returns a command and its plugin that differ from those installed, and the plugin's content.
func nextRelease(t *testing.T) (command, plugin string) {
	dir := t.TempDir()
	for _, path := range []string{sandbox.Plumbline(t), sandbox.Plugin(t)} {
		data, err := os.ReadFile(path)
		must(t, err)
		plugin = string(data) + "next"
		// No child may inherit the open file, or running it would fail as busy.
		syscall.ForkLock.RLock()
		err = os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(plugin), 0o755)
		syscall.ForkLock.RUnlock()
		must(t, err)
	}
	return filepath.Join(dir, "plumbline"), plugin
}

func TestConnectionsOutliveRestartsChangesAndUpgrades(t *testing.T) {
	t.Parallel()
	for _, link := range []string{"routed", "bridge"} {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			router := newRouter(t)
			nodes := []*node{joinNode(t, router, 1), joinNode(t, router, 2)}
			agents := make([]*sandbox.Daemon, len(nodes))
			start := func() {
				for i, n := range nodes {
					agents[i] = n.startAgent()
				}
				for _, agent := range agents {
					agent.AwaitLine("observed the node", "ready=true")
				}
			}
			restart := func(signal os.Signal) {
				for _, agent := range agents {
					agent.Stop(signal)
				}
				start()
			}
			for _, n := range nodes {
				n.describe("link: " + link)
			}
			start()
			home, away := nodes[0], nodes[1]
			p, neighbor, far := home.start(home.runtime()), home.start(home.runtime()), away.start(away.runtime())

			c := &chatter{t: t}
			defer func() { c.stop.Store(true); c.group.Wait() }()
			for i := range p.addrs {
				c.hold("on one node", p.Host, netip.AddrPortFrom(neighbor.addrs[i], echoPort), p.addrs[i])
				c.hold("across nodes", p.Host, netip.AddrPortFrom(far.addrs[i], echoPort), p.addrs[i])
				c.hold("masqueraded", p.Host, netip.AddrPortFrom(routerAddrs[i], echoPort), home.addrs[i])
				c.hold("through a mapped port", router, netip.AddrPortFrom(home.addrs[i], p.port), routerAddrs[i])
			}

			restart(syscall.SIGTERM)
			c.outlive("a restart")
			restart(syscall.SIGKILL)
			c.outlive("a crash")
			for _, settings := range []string{"routing: direct, hairpin: false", "masquerade: false", "mtu: 1400, masquerade: {except: [10.0.1.0/24]}"} {
				const reloaded = "reloaded the spec"
				before := strings.Count(agents[0].Output(), reloaded)
				for _, n := range nodes {
					n.describe("link: " + link + ", " + settings)
				}
				sandbox.Await(t, "the agents to take "+settings, func() error {
					for _, agent := range agents {
						if strings.Count(agent.Output(), reloaded) <= before {
							return fmt.Errorf("one has not:\n%s", agent.Output())
						}
					}
					return nil
				})
				c.outlive(settings)
			}

			passing := home.pod(home.runtime())
			c.repeat("a pod that comes and goes", func() error {
				if err := passing.add(); err != nil {
					return err
				}
				return passing.del()
			})
			command, plugin := nextRelease(t)
			home.command, away.command = command, command
			restart(syscall.SIGTERM)
			if home.read("bin/plumbline-cni") != plugin {
				t.Error("the plugin was not replaced")
			}
			must(t, p.check())
			c.outlive("an upgrade")
		})
	}
}
