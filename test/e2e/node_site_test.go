//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// Every host and pod of a site echoes on sitePort.
const sitePort = 7000

// A site is a few machines in subnets around a router, which has no route to any pod block:
//
//	machine ── lan1  10.0.1.0/24 fd00:1::/64 ─┐
//	machine ── lan2  10.0.2.0/24 fd00:2::/64 ─┴─ router (192.0.2.1, 2001:db8::1 on lo)
type site struct {
	t        *testing.T
	router   *sandbox.Host
	machines []*machine
	ports    int
}

var siteOutside = []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}

// newSite makes one machine in each of the numbered subnets. Machine n has the
// host number 10+n, and the blocks 10.244.n.0/24 and fd00:244:0:n::/64.
func newSite(t *testing.T, subnets ...int) *site {
	t.Helper()
	s := &site{t: t, router: sandbox.NewHost(t, "router")}
	s.router.Forward()
	s.router.Address("lo", "192.0.2.1/32", "2001:db8::1/128")
	s.router.Echo(sitePort)
	for _, subnet := range []int{1, 2} {
		lan := fmt.Sprint("lan", subnet)
		s.router.Bridge(lan)
		s.router.Address(lan, fmt.Sprintf("10.0.%d.1/24", subnet), fmt.Sprintf("fd00:%d::1/64", subnet))
	}
	for n, subnet := range subnets {
		m := &machine{t: t, site: s, dir: t.TempDir(), number: n, subnet: subnet}
		m.boot()
		s.machines = append(s.machines, m)
	}
	return s
}

// plug wires a link of the host into a subnet, and returns the router's end.
func (s *site) plug(h *sandbox.Host, link string, subnet int) string {
	s.ports++
	port := fmt.Sprint("port", s.ports)
	sandbox.Wire(h, link, s.router, port)
	s.router.Bridge(fmt.Sprint("lan", subnet), port)
	return port
}

// members returns the flag that lists the machines.
func (s *site) members(machines ...*machine) string {
	var list strings.Builder
	for _, m := range machines {
		fmt.Fprintf(&list, "- {name: node%d, addresses: [%q, %q], podCIDRs: [10.244.%[1]d.0/24, \"fd00:244:0:%[1]d::/64\"]}\n",
			m.number, m.addrs[0], m.addrs[1])
	}
	return "--members=" + s.file(list.String())
}

// up sets every machine up as a member.
func (s *site) up(spec string) {
	s.t.Helper()
	for _, m := range s.machines {
		m.mustUp(spec, s.members(s.machines...))
	}
}

func (s *site) file(content string) string {
	path := filepath.Join(s.t.TempDir(), "input.yaml")
	s.write(path, content)
	return path
}

func (s *site) write(path, content string) {
	s.t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// siteSpec is a dual-stack spec with further settings of pods, in YAML's flow style.
func siteSpec(settings string) string {
	return `pods: {cidrs: [10.244.0.0/16, "fd00:244::/48"], ` + settings + "}"
}

// A machine is a node's kernel and its disk.
type machine struct {
	*sandbox.Host
	t              *testing.T
	site           *site
	dir            string
	number, subnet int
	port           string       // the router's end of eth0
	addrs          []netip.Addr // IPv4, then IPv6
	env            []string
}

// boot gives the machine a fresh kernel and an empty run directory, and keeps the rest of its disk.
func (m *machine) boot() {
	m.t.Helper()
	ipv4, ipv6 := fmt.Sprintf("10.0.%d.%d", m.subnet, 10+m.number), fmt.Sprintf("fd00:%d::%d", m.subnet, 10+m.number)
	m.addrs = []netip.Addr{netip.MustParseAddr(ipv4), netip.MustParseAddr(ipv6)}
	m.Host = sandbox.NewHost(m.t, "node")
	// Strict filtering, as many distributions have it.
	m.SetSysctl("net/ipv4/conf/all/rp_filter", "1")
	m.port = m.site.plug(m.Host, "eth0", m.subnet)
	m.Address("eth0", ipv4+"/24", ipv6+"/64")
	m.Route("0.0.0.0/0", fmt.Sprintf("10.0.%d.1", m.subnet))
	m.Route("::/0", fmt.Sprintf("fd00:%d::1", m.subnet))
	m.Echo(sitePort)
	if err := os.RemoveAll(m.path("run")); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) conflistPath() string { return m.path("conf/10-plumbline.conflist") }

// run runs "plumbline node VERB" on the machine's own directories.
func (m *machine) run(verb string, args ...string) sandbox.Result {
	m.t.Helper()
	return m.Exec(sandbox.Command{Env: m.env, Args: append([]string{
		sandbox.Plumbline(m.t), "node", verb, "--state-dir", m.path("state"), "--run-dir", m.path("run"),
		"--cni-conf-dir", m.path("conf"), "--cni-bin-dir", m.path("bin"),
	}, args...)})
}

func (m *machine) up(spec string, args ...string) sandbox.Result {
	m.t.Helper()
	return m.run("up", append([]string{m.site.file("apiVersion: plumbline/v1\n" + spec)}, args...)...)
}

// mustUp returns the changes.
func (m *machine) mustUp(spec string, args ...string) []string {
	m.t.Helper()
	return m.changes(m.up(spec, append(args, "-o", "json")...))
}

func (m *machine) changes(result sandbox.Result) []string {
	m.t.Helper()
	var outcome struct{ Changes []string }
	if err := json.Unmarshal([]byte(result.Stdout), &outcome); result.Code != 0 || err != nil || outcome.Changes == nil {
		m.t.Fatalf("exit %d, %v\n%s%s", result.Code, err, result.Stdout, result.Stderr)
	}
	return outcome.Changes
}

// refused checks that a command exited 2, and that its message has the words.
func (m *machine) refused(result sandbox.Result, words ...string) {
	m.t.Helper()
	if result.Code != 2 || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(result.Stderr, w) }) {
		m.t.Errorf("want exit 2 and the words %q, got exit %d\n%s%s", words, result.Code, result.Stdout, result.Stderr)
	}
}

// runtime reads the CNI file once, as Nomad does, and uses the installed plugin.
func (m *machine) runtime() *sandbox.Runtime {
	m.t.Helper()
	conflist, err := os.ReadFile(m.conflistPath())
	if err != nil {
		m.t.Fatal(err)
	}
	return m.Runtime(string(conflist), m.path("bin"))
}

// A tenant is a running pod.
type tenant struct {
	*sandbox.Host
	addrs []netip.Addr
	stop  func()
}

func (m *machine) start(ports ...sandbox.PortMapping) *tenant {
	m.t.Helper()
	return m.startWith(m.runtime(), nil, ports...)
}

// startWith starts a pod, at the given addresses if there are any.
func (m *machine) startWith(runtime *sandbox.Runtime, ips []string, ports ...sandbox.PortMapping) *tenant {
	m.t.Helper()
	pod := sandbox.NewPod(m.t, "pod")
	attachment := sandbox.Attachment(pod, ports...)
	if ips != nil {
		attachment.CapabilityArgs["ips"] = ips
	}
	result, err := runtime.Add(attachment)
	if err != nil {
		m.t.Fatal(err)
	}
	pod.Echo(sitePort)
	return &tenant{Host: pod, addrs: sandbox.Addresses(result), stop: func() {
		if err := runtime.Del(attachment); err != nil {
			m.t.Fatal(err)
		}
	}}
}

// wantSources checks, by TCP and UDP, that each destination sees the source at the same index.
func wantSources(t *testing.T, from *sandbox.Host, destinations, sources []netip.Addr) {
	t.Helper()
	for i, to := range destinations {
		for _, network := range []string{"tcp", "udp"} {
			if seen, err := from.Probe(network, netip.AddrPortFrom(to, sitePort)); err != nil || seen != sources[i] {
				t.Errorf("%s to %s: seen as %v, %v; want %s", network, to, seen, err, sources[i])
			}
		}
	}
}

func wantCutOff(t *testing.T, from *sandbox.Host, destinations []netip.Addr, port uint16) {
	t.Helper()
	for _, to := range destinations {
		if !from.Blocked("tcp", netip.AddrPortFrom(to, port)) {
			t.Errorf("%s reaches %s", from.Name(), to)
		}
	}
}

func wantAnswers(t *testing.T, from *sandbox.Host, destinations []netip.Addr, port uint16) {
	t.Helper()
	for _, to := range destinations {
		if _, err := from.Probe("tcp", netip.AddrPortFrom(to, port)); err != nil {
			t.Error(err)
		}
	}
}
