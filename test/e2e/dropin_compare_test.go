//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

var listsDir = flag.String("lists", "testdata/lists", "a directory of conflists to run through both implementations")

// A twin is a node with two pods, of which the first maps port 80.
type twin struct {
	*rig
	runtime       *sandbox.Runtime
	first, second *rigPod
	// facts are the results, and what the pods and the bridge look like.
	facts []string
}

func TestDropInMatchesTheReference(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob(filepath.Join(*listsDir, "*.conflist"))
	if len(paths) == 0 {
		t.Fatalf("%s has no conflist", *listsDir)
	}
	for _, path := range paths {
		for _, netfilter := range []string{"0", "1"} {
			t.Run(filepath.Base(path)+" nf-call "+netfilter, func(t *testing.T) {
				t.Parallel()
				theirs, mine := newTwin(t, path, netfilter, false), newTwin(t, path, netfilter, true)
				if diff := cmp.Diff(theirs.facts, mine.facts); diff != "" {
					t.Errorf("(-reference +drop-in):\n%s", diff)
				}
				compareTraffic(t, theirs, mine)
				for _, pod := range []*rigPod{mine.first, mine.second} {
					if mine.runtime.List.CNIVersion >= "0.4.0" {
						mine.ok(mine.runtime.Check(pod.conf))
					}
					mine.ok(mine.runtime.Del(pod.conf))
				}
				mine.wantReserved(mine.runtime.List.Name)
				if leases, _ := filepath.Glob(mine.dir + "/run/leases/*"); len(leases) > 0 {
					t.Errorf("DEL left %s", leases)
				}
			})
		}
	}
}

func newTwin(t *testing.T, path, netfilter string, dropIn bool) *twin {
	w := &twin{rig: buildRig(t).routed()}
	w.node.Echo(rigPort)
	w.node.SetSysctl("net/ipv6/conf/default/accept_dad", "0") // or the reference's bridge is deaf for a second
	w.node.SetSysctl("net/bridge/bridge-nf-call-iptables", netfilter)
	w.node.SetSysctl("net/bridge/bridge-nf-call-ip6tables", netfilter)
	w.outside.Route("0.0.0.0/0", "192.0.2.10")
	w.outside.Route("::/0", "2001:db8::10")
	data, err := os.ReadFile(path)
	w.ok(err)
	list := regexp.MustCompile(`"type":\s*"host-local"`).ReplaceAllString(string(data), fmt.Sprintf(`$0, "dataDir": %q`, w.dir+"/cni"))
	if w.runtime = w.node.Runtime(list, sandbox.ReferenceDir(t)); dropIn {
		w.runtime = w.dropIn(list)
	}
	w.first, w.second = w.start(80), w.start()
	return w
}

var chosenByChance = regexp.MustCompile(`([0-9a-f]{2}:){5}[0-9a-f]{2}|(veth|pld)[0-9a-f]+|/run/netns/pod-\d+`)

func (w *twin) start(ports ...int) *rigPod {
	pod := w.pod(ports...)
	var text []byte
	w.node.Must(func() error {
		raw, err := w.runtime.CNI.AddNetworkList(w.t.Context(), w.runtime.List, pod.conf)
		if err == nil {
			text, err = json.Marshal(raw)
		}
		return err
	})
	note := func(format string, args ...any) { w.facts = append(w.facts, fmt.Sprintf(format, args...)) }
	note("result %s", chosenByChance.ReplaceAllString(string(text), "*"))
	link := pod.Link("eth0")
	note("mtu %d, lo %s", link.Attrs().MTU, pod.Link("lo").Attrs().Flags)
	pod.Must(func() error {
		addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
		for _, a := range addrs {
			if addr, _ := netip.AddrFromSlice(a.IP); !a.IP.IsLinkLocalUnicast() {
				pod.addrs = append(pod.addrs, addr.Unmap())
				note("address %s", a.IPNet)
			}
		}
		return err
	})
	pod.Must(func() error {
		routes, err := netlink.RouteList(link, netlink.FAMILY_ALL)
		for _, r := range routes {
			if !r.Dst.IP.IsLinkLocalUnicast() {
				note("route %s via %s metric %d", r.Dst, r.Gw, r.Priority)
			}
		}
		return err
	})
	w.node.Must(func() error {
		port, err := netlink.LinkByIndex(link.Attrs().ParentIndex)
		if err != nil || port.Attrs().MasterIndex == 0 {
			return err
		}
		bridge, err := netlink.LinkByIndex(port.Attrs().MasterIndex)
		if err != nil {
			return err
		}
		flags, err := netlink.LinkGetProtinfo(port)
		note("bridge %s, mtu %d, promiscuous %t, port %s", bridge.Attrs().Name, bridge.Attrs().MTU, bridge.Attrs().RawFlags&unix.IFF_PROMISC != 0, flags.String())
		return err
	})
	return pod
}

// A dial is one probe, which is made in both twins.
type dial struct {
	name, protocol string
	from           func(*twin) *sandbox.Host
	to             netip.AddrPort
}

func (w *twin) dials() (all []dial) {
	senders := map[string]func(*twin) *sandbox.Host{
		"the pod": func(w *twin) *sandbox.Host { return w.first.Host }, "its neighbor": func(w *twin) *sandbox.Host { return w.second.Host },
		"the node": func(w *twin) *sandbox.Host { return w.node }, "outside": func(w *twin) *sandbox.Host { return w.outside },
	}
	add := func(name string, to []netip.Addr, port uint16) {
		for _, a := range to {
			if slices.ContainsFunc(w.first.addrs, func(own netip.Addr) bool { return own.Is4() == a.Is4() }) {
				all = append(all, dial{name, "tcp", senders[name], netip.AddrPortFrom(a, port)}, dial{name, "udp", senders[name], netip.AddrPortFrom(a, port)})
			}
		}
	}
	for name := range senders {
		add(name, rigNode, 80)
		if name != "the pod" {
			add(name, w.first.addrs, rigPort)
		}
	}
	add("the node", rigLoopback, 80)
	add("the pod", slices.Concat(rigOutside, rigNode), rigPort)
	return all
}

// outcome is the source that the far end saw, or the zero address.
func (d dial) outcome(w *twin, patient bool) (seen netip.Addr) {
	if patient || !d.from(w).Blocked(d.protocol, d.to) {
		seen, _ = d.from(w).Probe(d.protocol, d.to)
	}
	return seen
}

func compareTraffic(t *testing.T, theirs, mine *twin) {
	dials := theirs.dials()
	lines := make([]string, len(dials))
	var all sync.WaitGroup
	for i, d := range dials {
		all.Go(func() {
			want, got := d.outcome(theirs, false), d.outcome(mine, false)
			if got != want { // on a busy machine, silence may only be slowness
				want, got = d.outcome(theirs, true), d.outcome(mine, true)
			}
			if lines[i] = fmt.Sprintf("%s from %s to %s: %s", d.protocol, d.name, d.to, want); got != want {
				t.Errorf("%s with the reference, and %s with the drop-in", lines[i], got)
			}
		})
	}
	all.Wait()
	answered := len(slices.DeleteFunc(lines, func(line string) bool { return strings.HasSuffix(line, netip.Addr{}.String()) }))
	if t.Logf("%d of %d probes were answered", answered, len(dials)); answered == 0 {
		t.Error("nothing was answered, so nothing was compared")
	}
}
