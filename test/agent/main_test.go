//go:build linux

// Package agent_test runs the shipped agent and real packets in sealed namespaces, with
// members from a file or from an imitation of Nomad.
//
//	     router 10.0.1.1, which has no route to pods
//	┌──────┴──────┐
//	a 10.0.1.11   b 10.0.1.12 …
package agent_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	nomadSpec  = "apiVersion: plumbline/v1\norchestrator: nomad\n"
	blocksSpec = "apiVersion: plumbline/v1\npods: {addresses: node-blocks, cidrs: [10.244.0.0/16]}\n"
	memberA    = "- {name: a, addresses: [10.0.1.11], podCIDRs: [10.244.1.0/24]}\n"
	memberB    = "- {name: b, addresses: [10.0.1.12], podCIDRs: [10.244.2.0/24]}\n"

	podPort, hostPort = 80, 8080
)

var routerEcho = netip.MustParseAddrPort("10.0.1.1:7")

type site struct {
	t      *testing.T
	router *sandbox.Host
	nodes  int
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, router: sandbox.NewHost(t, "router")}
	s.router.Bridge("lan")
	s.router.Address("lan", "10.0.1.1/24")
	s.router.Echo(routerEcho.Port())
	return s
}

type node struct {
	*sandbox.Host
	t       *testing.T
	name    string
	address netip.Addr
	dir     string
	env     []string
	agent   *sandbox.Daemon
}

func (s *site) node(spec string) *node {
	s.nodes++
	n := &node{t: s.t, name: string(rune('a' + s.nodes - 1)), address: netip.AddrFrom4([4]byte{10, 0, 1, byte(10 + s.nodes)}), dir: s.t.TempDir()}
	n.Host = sandbox.NewHost(s.t, n.name)
	sandbox.Wire(s.router, "to-"+n.name, n.Host, "eth0")
	s.router.Bridge("lan", "to-"+n.name)
	n.Address("eth0", n.address.String()+"/24")
	n.Route("0.0.0.0/0", "10.0.1.1")
	n.write("spec.yaml", spec)
	return n
}

func (n *node) path(name string) string        { return filepath.Join(n.dir, name) }
func (n *node) write(name, text string) string { return sandbox.WriteFile(n.t, n.path(name), text) }

const cniFile = "conf/10-plumbline.conflist"

func (n *node) command(flags ...string) sandbox.Command {
	return sandbox.Command{Env: n.env, Args: append([]string{
		sandbox.Plumbline(n.t), "agent", n.path("spec.yaml"), "--resync", "300ms",
		"--state-dir", n.path("state"), "--run-dir", n.path("run"), "--cni-conf-dir", n.path("conf"), "--cni-bin-dir", n.path("bin"),
	}, flags...)}
}

func (n *node) start(flags ...string) { n.agent = n.Start("agent-"+n.name, n.command(flags...)) }

// up starts the agent, and waits until pods can start.
func (n *node) up(flags ...string) {
	n.t.Helper()
	n.start(flags...)
	n.awaitStatus("/readyz", http.StatusOK)
}

func (n *node) get(path string) (status int, body string, err error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, network, to string) (conn net.Conn, err error) {
		err = n.Do(func() error { conn, err = net.Dial(network, to); return err })
		return conn, err
	}}}
	answer, err := client.Get("http://127.0.0.1:9477" + path)
	if err != nil {
		return 0, "", err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	return answer.StatusCode, string(text), err
}

func (n *node) awaitStatus(path string, want int) (body string) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint(want, " from ", path), func() (err error) {
		var status int
		if status, body, err = n.get(path); err == nil && status != want {
			err = fmt.Errorf("%d: %s", status, body)
		}
		return err
	})
	return body
}

// metric is -1 for one that is not there.
func (n *node) metric(name string) float64 {
	for line := range strings.Lines(n.awaitStatus("/metrics", http.StatusOK)) {
		if text, ok := strings.CutPrefix(line, "plumbline_agent_"+name+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(n.t, err)
			return value
		}
	}
	return -1
}

func (n *node) awaitMetric(name string, want float64) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint(name, " to be ", want), func() error {
		if have := n.metric(name); have != want {
			return fmt.Errorf("it is %v", have)
		}
		return nil
	})
}

// awaitPasses returns once two whole passes have run that began after it was called.
func (n *node) awaitPasses() {
	n.t.Helper()
	const passes = `passes_total{kind="full"}`
	before := max(n.metric(passes), 0)
	sandbox.Await(n.t, "more passes", func() error {
		if now := n.metric(passes); now < before+3 {
			return fmt.Errorf("there have been %v since", now-before)
		}
		return nil
	})
}

type pod struct {
	*sandbox.Host
	echo   netip.AddrPort
	remove func() error
}

// pod starts one that serves on podPort, which is mapped to hostPort.
func (n *node) pod() *pod {
	n.t.Helper()
	list, err := os.ReadFile(n.path(cniFile))
	must(n.t, err)
	p, runtime := &pod{Host: sandbox.NewPod(n.t, "pod")}, n.Runtime(string(list), n.path("bin"))
	attachment := sandbox.Attachment(p.Host, sandbox.PortMapping{HostPort: hostPort, ContainerPort: podPort, Protocol: "tcp"})
	result, err := runtime.Add(attachment)
	must(n.t, err)
	p.echo, p.remove = netip.AddrPortFrom(sandbox.Addresses(result)[0], podPort), func() error { return runtime.Del(attachment) }
	p.Echo(podPort)
	return p
}

func (n *node) mapped() netip.AddrPort { return netip.AddrPortFrom(n.address, hostPort) }

func reaches(t *testing.T, from *sandbox.Host, to netip.AddrPort) {
	t.Helper()
	if _, err := from.Probe("tcp", to); err != nil {
		t.Fatalf("%s to %s: %v", from.Name(), to, err)
	}
}

func awaitBlocked(t *testing.T, from *sandbox.Host, to netip.AddrPort, want bool) {
	t.Helper()
	sandbox.Await(t, fmt.Sprintf("%s to %s", from.Name(), to), func() error {
		if from.Blocked("tcp", to) != want {
			return fmt.Errorf("blocked is still %t", !want)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
