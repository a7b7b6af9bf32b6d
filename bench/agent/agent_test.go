//go:build linux

// Package agent_test measures what the Nomad agent costs while nothing happens.
package agent_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/agent/nomad/nomadtest"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	pods     = 50
	idle     = 25 * time.Second // two full passes, and a half
	targetMB = 40
)

type subject struct {
	name, spec string
	others     int

	agent          *sandbox.Daemon
	largest, ticks int
}

func BenchmarkIdle(b *testing.B) {
	subjects := []*subject{
		{name: "node-local"},
		{name: "node-blocks, 500 other clients", spec: "pods: {addresses: node-blocks, cidrs: [10.128.0.0/9]}", others: 500},
	}
	for _, s := range subjects {
		s.start(b)
	}
	for _, s := range subjects {
		s.ticks = -s.processorTicks(b)
	}
	for b.Loop() {
		for end := time.Now().Add(idle); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			for _, s := range subjects {
				s.largest = max(s.largest, s.kilobytes(b, "VmRSS"))
			}
		}
	}
	fmt.Printf("| The idle agent, with %d pods | Its own | Resident | Largest sample | Target | Met | Share of a core |\n|---|--:|--:|--:|---|---|--:|\n", pods)
	for _, s := range subjects {
		megabytes := func(kb int) float64 { return float64(kb) * 1024 / 1e6 }
		met := map[bool]string{true: "yes", false: "**no**"}[megabytes(s.largest) < targetMB]
		fmt.Printf("| %s | %.1f MB | %.1f MB | %.1f MB | under %d MB | %s | %.1f%% |\n", s.name,
			megabytes(s.kilobytes(b, "RssAnon")), megabytes(s.kilobytes(b, "VmRSS")), megabytes(s.largest),
			targetMB, met, float64(s.ticks+s.processorTicks(b))/idle.Seconds()/float64(b.N)) // a tick is a hundredth of a second
	}
}

func (s *subject) start(b *testing.B) {
	node, dir, cluster := sandbox.NewHost(b, "node"), b.TempDir(), nomadtest.New("")
	sandbox.Wire(sandbox.NewHost(b, "router"), "eth0", node, "eth0")
	node.Address("eth0", "10.0.0.2/16")
	cluster.Edit("self", func(n *api.Node) { n.Meta["plumbline.pod-cidrs"] = "10.128.0.0/24" })
	for i := 256; i < 256+s.others; i++ {
		cluster.Edit(strconv.Itoa(i), func(n *api.Node) {
			n.Meta["plumbline.member.addresses"] = fmt.Sprintf("10.0.%d.%d", i/256, i%256)
			n.Meta["plumbline.member.pod-cidrs"] = fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)
		})
	}
	node.Must(func() error {
		listener, err := net.Listen("tcp", "127.0.0.1:4646")
		if err == nil {
			server := &http.Server{Handler: cluster.Client("self")}
			b.Cleanup(func() { _ = server.Close() })
			go func() { _ = server.Serve(listener) }() // it ends when the server is closed
		}
		return err
	})
	s.agent = node.Start("agent", sandbox.Command{Args: []string{
		sandbox.Plumbline(b), "agent", sandbox.WriteFile(b, dir+"/spec.yaml", "apiVersion: plumbline/v1\norchestrator: nomad\n"+s.spec),
		"--state-dir", dir + "/state", "--run-dir", dir + "/run", "--cni-conf-dir", dir, "--cni-bin-dir", dir,
	}})
	sandbox.Await(b, "the node to be ready, with all its routes", func() error {
		var table []byte
		node.Must(func() (err error) { table, err = os.ReadFile("/proc/thread-self/net/route"); return err })
		if routes := strings.Count(string(table), "plumbline.vx"); routes != s.others || cluster.Meta("self")["plumbline.ready"] != "true" {
			return fmt.Errorf("it has %d", routes)
		}
		return nil
	})
	runtime := node.Runtime(read(b, dir+"/10-plumbline.conflist"), dir)
	for i := range pods {
		port := sandbox.PortMapping{HostPort: 20000 + i, ContainerPort: 80, Protocol: "tcp"}
		if _, err := runtime.Add(sandbox.Attachment(sandbox.NewPod(b, "pod"), port)); err != nil {
			b.Fatal(err)
		}
	}
}

func read(b *testing.B, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		b.Fatal(err)
	}
	return string(text)
}

func number(b *testing.B, text string, field int) int {
	n, err := strconv.Atoi(strings.Fields(text)[field])
	if err != nil {
		b.Fatal(err)
	}
	return n
}

func (s *subject) kilobytes(b *testing.B, key string) int {
	_, rest, _ := strings.Cut(read(b, fmt.Sprintf("/proc/%d/status", s.agent.Pid)), key+":")
	return number(b, rest, 0)
}

func (s *subject) processorTicks(b *testing.B) int {
	const user, system = 13, 14
	stat := read(b, fmt.Sprintf("/proc/%d/stat", s.agent.Pid))
	return number(b, stat, user) + number(b, stat, system)
}
