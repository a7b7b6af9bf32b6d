//go:build linux

// Package policy measures NetworkPolicy in a large cluster: the real agent and plugin on a real kernel, with the API server played.
package policy

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	clusterPods, localPods = 10_000, 110
	changes                = 40
	turns, connections     = 41, 500
)

type subject struct {
	b     *testing.B
	api   *api
	host  *sandbox.Host
	agent *sandbox.Daemon
	adds  []time.Duration
	// client may dial server, at an address that listener serves. Each meets its own policy's last rule.
	client   *sandbox.Host
	server   netip.Addr
	listener int
}

func (s *subject) must(err error) {
	s.b.Helper()
	if err != nil {
		s.b.Fatal(err)
	}
}

// local is the number of the node's k-th pod. The first two are of neighboring apps, and no two are of one.
func local(k int) int {
	if k < 2 {
		return k * replicas
	}
	return k * 9 * replicas
}

func start(b *testing.B, enforce bool, pods, locals int) *subject {
	s := &subject{b: b, host: sandbox.NewHost(b, "node"), api: &api{pods: pods, events: make(chan string)}}
	sandbox.Wire(s.host, "eth0", sandbox.NewHost(b, "fabric"), "eth0")
	s.host.Address("eth0", "10.0.0.10/24")
	s.host.Route("0.0.0.0/0", "10.0.0.1")
	server, dir := sandbox.ServeNodes(b, s.host), b.TempDir()
	server.Fail(s.api.ServeHTTP)
	spec := fmt.Sprintf("apiVersion: plumbline/v1\npods: {addresses: node-local, cidrs: [10.128.0.0/24, 'fd44::/64'], networkPolicy: %t}\n", enforce)
	s.agent = s.host.Start("agent", sandbox.Command{Args: []string{
		sandbox.Plumbline(b), "agent", sandbox.WriteFile(b, dir+"/spec.yaml", spec), "--kubeconfig", server.Kubeconfig, "--node-name", "node", "--resync", "1h",
		"--state-dir", dir + "/state", "--run-dir", dir + "/run", "--cni-conf-dir", dir + "/conf", "--cni-bin-dir", dir + "/bin",
	}})
	s.agent.AwaitLine("ready=true")
	list, err := os.ReadFile(dir + "/conf/10-plumbline.conflist")
	s.must(err)
	runtime := s.host.Runtime(string(list), dir+"/bin")
	var last *sandbox.Host
	for k := range locals {
		last = sandbox.NewPod(b, "pod")
		conf := sandbox.Attachment(last)
		conf.Args = [][2]string{{"K8S_POD_NAMESPACE", namespaceOf(local(k) / replicas)}, {"K8S_POD_NAME", fmt.Sprint("pod-", local(k))}}
		began := time.Now()
		result, err := runtime.Add(conf)
		s.must(err)
		if s.adds = append(s.adds, time.Since(began)); k == 0 {
			s.client = last
		} else if k == 1 {
			s.server = sandbox.Addresses(result)[0]
			s.listen(last)
		}
	}
	// Or the figures might be those of rules that judge nothing.
	last.Echo(port + 1)
	s.host.Echo(port + 1)
	if s.client.Blocked("tcp", netip.MustParseAddrPort("10.0.0.10:8081")) != enforce {
		b.Fatalf("networkPolicy is %t, and the kernel does otherwise", enforce)
	}
	return s
}

func (s *subject) listen(pod *sandbox.Host) {
	pod.Must(func() (err error) {
		if s.listener, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		s.b.Cleanup(func() { _ = unix.Close(s.listener) })
		return errors.Join(unix.Bind(s.listener, &unix.SockaddrInet4{Port: port}), unix.Listen(s.listener, 128))
	})
}

// connect returns new connections per second of one thread's CPU time, in which the kernel does both ends' work.
func (s *subject) connect() (rate float64) {
	used := func() time.Duration {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // it fails only on a bad argument
		return time.Duration(now.Nano())
	}
	s.client.Must(func() error {
		before := used()
		for range connections {
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
			if err != nil {
				return err
			}
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				err = unix.Connect(fd, &unix.SockaddrInet4{Addr: s.server.As4(), Port: port})
			}
			if err != nil {
				return err
			}
			accepted, _, err := unix.Accept(s.listener)
			// A reset leaves no socket waiting to close.
			if err := errors.Join(err, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(fd), unix.Close(accepted)); err != nil {
				return err
			}
		}
		rate = connections / (used() - before).Seconds()
		return nil
	})
	return rate
}

func (s *subject) number(text []byte, pattern string) float64 {
	match := regexp.MustCompile(pattern + `\s+(\S+)`).FindSubmatch(text)
	if match == nil {
		return 0
	}
	n, err := strconv.ParseFloat(string(match[1]), 64)
	s.must(err)
	return n
}

// timed returns what the agent says that the passes of the kind took which the change brings about.
func (s *subject) timed(kind string, change func()) time.Duration {
	sum := func() float64 {
		conn, err := s.host.Dial("tcp", netip.MustParseAddrPort("127.0.0.1:9477"))
		s.must(err)
		defer conn.Close()
		fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
		text, err := io.ReadAll(conn)
		s.must(err)
		return s.number(text, `pass_seconds_sum\{kind="`+kind+`"\}`)
	}
	before, after := sum(), 0.0
	change()
	sandbox.Await(s.b, "a pass", func() error {
		if after = sum(); after == before {
			return errors.New("there has been none")
		}
		return nil
	})
	return time.Duration((after - before) * float64(time.Second))
}

func median[T float64 | time.Duration](all []T) T {
	return slices.Sorted(slices.Values(all))[len(all)/2]
}

func BenchmarkPolicy(b *testing.B) {
	large := start(b, true, clusterPods, localPods)
	subjects := []*subject{start(b, false, 0, localPods), start(b, true, 2*replicas, 2), large}
	rates := make([][]float64, len(subjects))
	for range turns { // turn by turn, so that all meet the same load on the machine
		for i, s := range subjects {
			rates[i] = append(rates[i], s.connect())
		}
	}

	var far, near, syncs []time.Duration
	tell := func(kind, pod string) time.Duration {
		return large.timed("policy-change", func() { large.api.events <- fmt.Sprintf(`{"type":%q,"object":%s}`, kind, pod) })
	}
	for k := range changes {
		i, own := local(2+k)+1, local(2+k)
		far = append(far, tell("DELETED", pod(i, i/replicas, true)), tell("ADDED", pod(i, i/replicas, true)))
		near = append(near, tell("MODIFIED", pod(own, own/replicas+5, false)))
		if k%8 == 0 {
			syncs = append(syncs, large.timed("policy-full", func() {
				large.host.Must(func() error { return nft.Apply(nft.Table{Family: nft.Inet, Name: datapath.PolicyTable}) })
			}))
		}
	}
	large.connect()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", large.agent.Pid))
	large.must(err)

	ms := func(all []time.Duration) float64 { return median(all).Seconds() * 1000 }
	fmt.Printf("\n%-52s %14s %7s %10s\n", "", "connections/s", "ratio", "ADD (ms)")
	for i, name := range []string{"no policy, 110 local pods", "2 policies, 20 pods, 2 local", "1,000 policies, 10,000 pods, 110 local"} {
		fmt.Printf("%-52s %14.0f %7.2f %10.1f\n", name, median(rates[i]), median(rates[i])/median(rates[0]), ms(subjects[i].adds))
	}
	fmt.Printf("%-52s %11.2f ms\n", "a full sync", ms(syncs))
	fmt.Printf("%-52s %11.2f ms %6.2f%%  target: at most 5%%\n", "a pod on another node comes or goes", ms(far), 100*ms(far)/ms(syncs))
	fmt.Printf("%-52s %11.2f ms %6.2f%%  target: at most 5%%\n", "a local pod's labels change, and so its policy", ms(near), 100*ms(near)/ms(syncs))
	fmt.Printf("%-52s %11.1f MB %7s  target: under 200 MB\n", "the agent's peak memory", large.number(status, "VmHWM:")*1024/1e6, "")
}
