//go:build linux

// Package nodes measures the Kubernetes agent among few Nodes and among many.
package nodes

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	few, many = 50, 5000
	rounds    = 200
	patience  = 2 * time.Minute

	spec = "apiVersion: plumbline/v1\npods: {cidrs: [10.128.0.0/10, 'fd44::/48']}\n"
)

// A subject is the real agent on a real kernel, with the API server played.
type subject struct {
	b      *testing.B
	api    *sandbox.NodesAPI
	host   *sandbox.Host
	dir    string
	agent  *os.Process
	routes chan netlink.RouteUpdate

	waits []time.Duration
	cpu   time.Duration
}

func address(i int) string { return fmt.Sprintf("10.0.%d.%d", i/200, 10+i%200) }

func blocks(i int) (v4, v6 string) {
	return fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256), netip.MustParsePrefix(fmt.Sprintf("fd44:0:0:%x::/64", i)).String()
}

// put writes a Node as large as a busy cloud node's: the kubelet's full list of 50 images, labels and managed fields.
func (s *subject) put(i int) (size int) {
	repeat := func(n int, format string) string {
		parts := make([]string, n)
		for k := range parts {
			parts[k] = fmt.Sprintf(format, k)
		}
		return strings.Join(parts, ",")
	}
	v4, v6 := blocks(i)
	metadata := fmt.Sprintf(`"creationTimestamp":"2026-01-01T00:00:00Z","labels":{%s},"annotations":{%s},"managedFields":[{"manager":"kubelet","fieldsV1":{%s}}],`,
		repeat(25, `"topology.example.com/label-%d":"some-ordinary-value"`), repeat(8, `"example.com/annotation-%d":"`+strings.Repeat("x", 80)+`"`),
		repeat(100, `"f:field-of-the-node-%d":{".":{}}`))
	rest := fmt.Sprintf(`"spec":{"podCIDR":%q,"podCIDRs":[%[1]q,%q]},"status":{"addresses":[{"type":"InternalIP","address":%q}],"conditions":[%s],"images":[%s]},`,
		v4, v6, address(i),
		repeat(5, `{"type":"Condition%d","status":"False","reason":"KubeletHasSufficientMemory","message":"kubelet has sufficient memory available",`+
			`"lastHeartbeatTime":"2026-01-01T00:00:00Z","lastTransitionTime":"2026-01-01T00:00:00Z"}`),
		repeat(50, `{"names":["registry.example.com/team/image-%[1]d@sha256:%064[1]d","registry.example.com/team/image-%[1]d:v1.2.3"],"sizeBytes":123456789}`))
	s.api.Put(fmt.Sprint("node-", i), metadata, rest)
	return len(metadata) + len(rest)
}

func start(b *testing.B, nodes int) *subject {
	s := &subject{b: b, host: sandbox.NewHost(b, "node"), routes: make(chan netlink.RouteUpdate, 64)}
	sandbox.Wire(s.host, "eth0", sandbox.NewHost(b, "fabric"), "eth0")
	s.host.Address("eth0", address(0)+"/24")
	s.host.Route("0.0.0.0/0", "10.0.0.1")
	s.api = sandbox.ServeNodes(b, s.host)
	for i := range nodes {
		s.put(i)
	}
	dir := b.TempDir()
	s.dir = dir
	s.must(os.WriteFile(dir+"/spec.yaml", []byte(spec), 0o600))
	log, err := os.Create(dir + "/log")
	s.must(err)
	defer log.Close()
	// Full passes come when the benchmark asks, so that they are measured apart from the changes.
	cmd := exec.Command(sandbox.Plumbline(b), "agent", dir+"/spec.yaml", "--kubeconfig", s.api.Kubeconfig, "--node-name", "node-0", "--resync", "1h",
		"--state-dir", dir+"/state", "--run-dir", dir+"/run", "--cni-conf-dir", dir+"/conf", "--cni-bin-dir", dir+"/bin")
	cmd.Stderr = log
	s.must(s.host.Do(cmd.Start))
	s.agent = cmd.Process
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.await("the first pass", func() bool {
		return slices.ContainsFunc(s.api.Writes(), func(w string) bool { return strings.Contains(w, `ready":"true"`) })
	})
	if got := s.metric("members"); got != nodes-1 {
		b.Fatalf("the agent has %d members of %d", got, nodes-1)
	}
	done := make(chan struct{})
	s.host.Must(func() error { return netlink.RouteSubscribe(s.routes, done) })
	b.Cleanup(func() { close(done) })
	return s
}

func (s *subject) must(err error) {
	s.b.Helper()
	if err != nil {
		s.b.Fatal(err)
	}
}

func (s *subject) await(what string, done func() bool) {
	s.b.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.b.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func (s *subject) number(text []byte, pattern string) int {
	s.b.Helper()
	match := regexp.MustCompile(pattern).FindSubmatch(text)
	if match == nil {
		s.b.Fatalf("no %s in:\n%s", pattern, text)
	}
	n, err := strconv.Atoi(string(match[1]))
	s.must(err)
	return n
}

func (s *subject) metric(name string) int {
	conn, err := s.host.Dial("tcp", netip.MustParseAddrPort("127.0.0.1:9477"))
	s.must(err)
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	text, err := io.ReadAll(conn)
	s.must(err)
	return s.number(text, "\nplumbline_agent_"+regexp.QuoteMeta(name)+` (\d+)`)
}

// peak is the most that was ever resident, in megabytes.
func (s *subject) peak() float64 {
	text, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(s.agent.Pid), "status"))
	s.must(err)
	return float64(s.number(text, `VmHWM:\s+(\d+)`)) * 1024 / 1e6
}

// used is the CPU time of all the agent's threads, the kernel's work for them included.
func (s *subject) used() time.Duration {
	const scheduledClock = 2 // as clock_getcpuclockid makes it
	var now unix.Timespec
	s.must(unix.ClockGettime(int32(^s.agent.Pid<<3|scheduledClock), &now))
	return time.Duration(now.Nano())
}

// measure times a change from the API server's event until the kernel has changed both of the Node's routes.
func (s *subject) measure(i int, change func()) {
	v4, v6 := blocks(i)
	before := s.used()
	change()
	start := time.Now()
	for left := 2; left > 0; {
		select {
		case u := <-s.routes:
			if to := u.Dst.String(); to == v4 || to == v6 {
				left--
			}
		case <-time.After(patience):
			s.b.Fatalf("the routes to node %d did not change", i)
		}
	}
	s.waits = append(s.waits, time.Since(start))
	time.Sleep(10 * time.Millisecond) // what the agent does afterwards counts towards its CPU time
	s.cpu += s.used() - before
}

const fullPasses = `passes_total{kind="full"}`

func (s *subject) fullPass() time.Duration {
	passes, before := s.metric(fullPasses), s.used()
	s.must(s.agent.Signal(syscall.SIGHUP))
	s.await("a full pass", func() bool { return s.metric(fullPasses) > passes })
	return s.used() - before
}

// add returns the median time of the plugin's ADD, which reads the stored plan.
func (s *subject) add() time.Duration {
	times := make([]time.Duration, 9)
	for i := range times {
		pod := sandbox.NewPod(s.b, "pod")
		start := time.Now()
		result := s.host.Exec(sandbox.Command{
			Args:  []string{sandbox.Plugin(s.b)},
			Env:   []string{"CNI_COMMAND=ADD", "CNI_CONTAINERID=" + pod.Name(), "CNI_NETNS=" + pod.Path(), "CNI_IFNAME=eth0", "CNI_PATH=" + s.dir},
			Stdin: fmt.Sprintf(`{"cniVersion":"1.0.0","name":"plumbline","type":"plumbline-cni","managed":true,"stateDir":%q}`, s.dir+"/state"),
		})
		if times[i] = time.Since(start); result.Code != 0 {
			s.b.Fatalf("ADD: %s%s", result.Stdout, result.Stderr)
		}
	}
	slices.Sort(times)
	return times[len(times)/2]
}

func BenchmarkNodes(b *testing.B) {
	small, large := start(b, few), start(b, many)
	// Turn by turn, so that both meet the same load on the machine.
	var size int
	for round := range rounds {
		for _, s := range []*subject{small, large} {
			i := many + round
			s.measure(i, func() { size = s.put(i) })
			s.measure(i, func() { s.api.Delete(fmt.Sprint("node-", i)) })
		}
	}
	// The worst for memory: passes over the whole node, and the list read again after an outage.
	var passes [2]time.Duration
	for range 3 {
		passes = [2]time.Duration{small.fullPass(), large.fullPass()}
	}
	large.api.Fail(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	large.put(many)
	large.api.Fail(nil)
	large.await("the second list", func() bool { large.fullPass(); return large.metric("members") == many })
	large.fullPass()

	fmt.Printf("\nNodes of %.1f kB each, dual-stack, through a tunnel; %d joins and as many leaves\n", float64(size)/1000, rounds)
	fmt.Printf("%-34s %10d %10d %7s  %s\n", "Nodes", few, many, "ratio", "target")
	row := func(what string, small, large float64, target string) {
		fmt.Printf("%-34s %10.2f %10.2f %7.2f  %s\n", what, small, large, large/small, target)
	}
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	median := func(s *subject) float64 { slices.Sort(s.waits); return ms(s.waits[len(s.waits)/2]) }
	row("one change, median wait (ms)", median(small), median(large), "ratio at most 2")
	row("one change, mean CPU time (ms)", ms(small.cpu)/(2*rounds), ms(large.cpu)/(2*rounds), "ratio at most 2")
	row("a full pass, CPU time (ms)", ms(passes[0]), ms(passes[1]), "")
	row("a pod's ADD, median (ms)", ms(small.add()), ms(large.add()), "")
	row("resident at the most (MB)", small.peak(), large.peak(), "under 100 MB")
}
