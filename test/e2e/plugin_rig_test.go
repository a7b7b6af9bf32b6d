//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A rig is one node with standalone networks, and a router that stands for all else.
//
//	pods ── node ───────────── outside
//	        192.0.2.10         192.0.2.1
//	        2001:db8::10       2001:db8::1
type rig struct {
	t             *testing.T
	node, outside *sandbox.Host
	dir           string
	bin           string // the drop-in's directory, once it is installed
}

// Every pod and the outside answer on rigPort. Lists of addresses have IPv4 first.
const (
	rigPort      = 7000
	rigDualStack = `"cidrs": ["10.88.0.0/24", "fd00:88::/64"]`
)

var (
	rigNode     = rigAddrs("192.0.2.10", "2001:db8::10")
	rigOutside  = rigAddrs("192.0.2.1", "2001:db8::1")
	rigGateways = rigAddrs("10.88.0.1", "fd00:88::1")
	rigLoopback = rigAddrs("127.0.0.1")
)

func rigAddrs(texts ...string) []netip.Addr {
	out := make([]netip.Addr, len(texts))
	for i, text := range texts {
		out[i] = netip.MustParseAddr(text)
	}
	return out
}

func newRig(t *testing.T) *rig {
	t.Helper()
	return newUnroutedRig(t).routed()
}

func (r *rig) routed() *rig {
	r.node.Route("0.0.0.0/0", "192.0.2.1")
	r.node.Route("::/0", "2001:db8::1")
	return r
}

func newUnroutedRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return buildRig(t)
}

func buildRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t, node: sandbox.NewHost(t, "node"), outside: sandbox.NewHost(t, "outside"), dir: t.TempDir()}
	sandbox.Wire(r.node, "eth0", r.outside, "eth0")
	r.node.Address("eth0", "192.0.2.10/24", "2001:db8::10/64")
	r.outside.Address("eth0", "192.0.2.1/24", "2001:db8::1/64")
	r.outside.Route("10.88.0.0/15", "192.0.2.10")
	r.outside.Route("fd00:88::/31", "2001:db8::10")
	r.outside.Echo(rigPort)
	return r
}

// onEachLink runs a test on a routed network, and on a bridge with and without bridge netfilter.
func onEachLink(t *testing.T, test func(r *rig, settings string)) {
	t.Parallel()
	for _, c := range []struct{ link, netfilter string }{{"routed", "1"}, {"bridge", "0"}, {"bridge", "1"}} {
		t.Run(c.link+" nf-call "+c.netfilter, func(t *testing.T) {
			r := newRig(t)
			for _, name := range []string{"iptables", "ip6tables"} {
				// Without the module there is no such setting, and both bridge cases are the first.
				if paths, _ := filepath.Glob("/proc/sys/net/bridge"); paths != nil {
					r.node.SetSysctl("net/bridge/bridge-nf-call-"+name, c.netfilter)
				}
			}
			test(r, fmt.Sprintf(`%s, "link": %q`, rigDualStack, c.link))
		})
	}
}

func (r *rig) entry(settings string) string {
	return fmt.Sprintf(`"type": "plumbline-cni", "stateDir": %q, "runDir": %q, %s`, r.dir+"/state", r.dir+"/run", settings)
}

// list makes a network with our settings, and other plugins' entries before and after ours.
func (r *rig) list(version, name, before, settings, after string) *sandbox.Runtime {
	return r.node.Runtime(fmt.Sprintf(`{"cniVersion": %q, "name": %q, "plugins": [%s
		{%s, "capabilities": {"portMappings": true, "ips": true}}%s]}`, version, name, before, r.entry(settings), after),
		sandbox.PluginDir(r.t), sandbox.ReferenceDir(r.t))
}

func (r *rig) network(settings string) *sandbox.Runtime {
	return r.list("1.1.0", "apps", "", settings, "")
}

// call runs the plugin without libcni, and returns its error, if any.
func (r *rig) call(verb, container, netns, settings string) *types.Error {
	r.t.Helper()
	result := r.node.Exec(sandbox.Command{
		Args:  []string{sandbox.Plugin(r.t)},
		Env:   []string{"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + container, "CNI_NETNS=" + netns, "CNI_IFNAME=eth0", "CNI_PATH=/none"},
		Stdin: fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "apps", %s}`, r.entry(settings)),
	})
	if result.Code == 0 {
		return nil
	}
	var failure types.Error
	if err := json.Unmarshal([]byte(result.Stdout), &failure); err != nil {
		r.t.Fatalf("%s printed no CNI error: %+v", verb, result)
	}
	return &failure
}

type rigPod struct {
	*sandbox.Host
	conf   *libcni.RuntimeConf
	result *types100.Result
	addrs  []netip.Addr
}

// pod makes one that is not attached yet, and that maps the host ports in TCP and UDP.
func (r *rig) pod(hostPorts ...int) *rigPod {
	r.t.Helper()
	host := sandbox.NewPod(r.t, "pod")
	host.Echo(rigPort)
	return &rigPod{Host: host, conf: sandbox.Attachment(host, rigMappings("", hostPorts...)...)}
}

func rigMappings(hostIP string, hostPorts ...int) (out []sandbox.PortMapping) {
	for _, port := range hostPorts {
		for _, protocol := range []string{"tcp", "udp"} {
			out = append(out, sandbox.PortMapping{HostPort: port, ContainerPort: rigPort, Protocol: protocol, HostIP: hostIP})
		}
	}
	return out
}

func (r *rig) add(network *sandbox.Runtime, pod *rigPod) *rigPod {
	r.t.Helper()
	result, err := network.Add(pod.conf)
	r.ok(err)
	pod.result, pod.addrs = result, sandbox.Addresses(result)
	return pod
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// refuses checks that an ADD fails with the code and words, and changes nothing.
func (r *rig) refuses(network *sandbox.Runtime, pod *rigPod, code uint, words ...string) {
	r.t.Helper()
	before := r.state(pod.Host)
	_, err := network.Add(pod.conf)
	r.wantError(err, code, words...)
	r.wantState(before, pod.Host)
}

func (r *rig) wantError(err error, code uint, words ...string) {
	r.t.Helper()
	failure, ok := errors.AsType[*types.Error](err)
	if !ok || failure == nil || failure.Code != code {
		r.t.Fatalf("got %#v (%v), want a CNI error of code %d", failure, err, code)
	}
	for _, word := range words {
		if !strings.Contains(failure.Error(), word) {
			r.t.Errorf("%q does not say %q", failure, word)
		}
	}
}

// reaches checks, by TCP and UDP, that each destination answers and sees the source beside it.
func (r *rig) reaches(from *sandbox.Host, to []netip.Addr, port uint16, seenAs []netip.Addr) {
	r.t.Helper()
	for i, addr := range to {
		for _, protocol := range []string{"tcp", "udp"} {
			if got, err := from.Probe(protocol, netip.AddrPortFrom(addr, port)); err != nil || got != seenAs[i] {
				r.t.Errorf("%s from %s to %s port %d: seen as %v, %v; want %s", protocol, from.Name(), addr, port, got, err, seenAs[i])
			}
		}
	}
}

func (r *rig) cutOff(from *sandbox.Host, to []netip.Addr, port uint16) {
	r.t.Helper()
	for _, addr := range to {
		for _, protocol := range []string{"tcp", "udp"} {
			if !from.Blocked(protocol, netip.AddrPortFrom(addr, port)) {
				r.t.Errorf("%s from %s to %s port %d is answered", protocol, from.Name(), addr, port)
			}
		}
	}
}

// state lists the node's set elements and lease files, and its and the pods' links.
func (r *rig) state(pods ...*sandbox.Host) (lines []string) {
	r.t.Helper()
	for _, h := range append(pods, r.node) {
		h.Must(func() error {
			links, err := netlink.LinkList()
			for _, link := range links {
				lines = append(lines, fmt.Sprintf("link %s %s %d", h.Name(), link.Attrs().Name, link.Attrs().Index))
			}
			return err
		})
	}
	lines = append(lines, r.node.SetElements()...)
	r.ok(filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "lock" && !strings.HasPrefix(entry.Name(), "applied") {
			lines = append(lines, "file "+path)
		}
		return err
	}))
	slices.Sort(lines)
	return lines
}

func (r *rig) wantState(want []string, pods ...*sandbox.Host) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.state(pods...)); diff != "" {
		r.t.Errorf("state (-want +got):\n%s", diff)
	}
}

func (r *rig) wantAddrs(got, want []netip.Addr) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("got addresses %v, want %v", got, want)
	}
}
