package enforce

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/policy"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "8", "rapid.checks": "40", "rapid.nofailfile": "true", "rapid.shrinktime": "10s"} {
		_ = flag.Set(name, value) // the command line may still change them
	}
	sandbox.Isolated(m)
}

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// byHand is a source whose news the test gives.
type byHand struct{}

func (byHand) WatchPolicies(context.Context, Feed)   {}
func (byHand) Confirm(context.Context, string) error { return nil }

// An end has an address of each family, with a raw socket for each protocol. This kernel need not speak SCTP for that.
type end struct {
	// local names the pod if it is on the node.
	local     Name
	isNode    bool
	addresses []netip.Addr
	sockets   [2]map[cluster.Protocol]*net.IPConn
}

// A bench is a node with three pods, and beyond it three more addresses.
type bench struct {
	*Enforcer
	node    *sandbox.Host
	ends    []*end
	arrived chan uint32
	sent    []string // by id
	syncs   atomic.Int32
}

var (
	locals     = []Name{{"x", "a"}, {"x", "b"}, {"y", "a"}}
	remotes    = []Name{{"x", "c"}, {"y", "c"}, {"z", "c"}}
	namespaces = []string{"x", "y", "z"}
	far        = [][]netip.Addr{pair("10.244.2.2", "fd44:0:0:2::2"), pair("10.244.2.130", "fd44:0:0:2::82"), pair("198.51.100.7", "2001:db8::7")}
	blocks     = prefixes.Must("0.0.0.0/0", "10.244.0.0/16", "10.244.1.2/32", "10.244.2.128/25", "10.0.0.0/24", "128.0.0.0/1",
		"::/0", "fd44::/56", "fd44:0:0:1::3/128", "fd44:0:0:2::80/121", "8000::/1")
)

func pair(four, six string) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(four), netip.MustParseAddr(six)}
}

func newBench(t *testing.T) *bench {
	b := &bench{arrived: make(chan uint32, 1<<14)}
	node, beyond := sandbox.NewHost(t, "node"), sandbox.NewHost(t, "beyond")
	b.node = node
	sandbox.Wire(node, "eth0", beyond, "eth0")
	node.Address("eth0", "10.0.0.1/24", "fd00::1/64")
	beyond.Address("eth0", "10.0.0.2/24", "fd00::2/64")
	node.Route("0.0.0.0/0", "10.0.0.2")
	node.Route("::/0", "fd00::2")
	beyond.Route("0.0.0.0/0", "10.0.0.1")
	beyond.Route("::/0", "fd00::1")
	for _, addresses := range far {
		beyond.Address("eth0", addresses[0].String()+"/32", addresses[1].String()+"/128")
		b.listen(t, beyond, &end{addresses: addresses})
	}
	b.listen(t, node, &end{isNode: true, addresses: pair("10.0.0.1", "fd00::1")})

	var pods cluster.Pods
	pods.CIDRs.Origin = cluster.Written
	for _, block := range prefixes.Must("10.244.1.0/24", "fd44:0:0:1::/64") {
		pods.CIDRs.Items = append(pods.CIDRs.Items, cluster.At(block, cluster.Pos{}))
	}
	want, err := plan.Standalone(plan.NetworkName, pods, 1500)
	must(t, err)
	want.Network.Policy = true
	dirs := host.Dirs{State: t.TempDir(), Run: t.TempDir()}
	node.Must(func() (err error) {
		if _, err = host.Up(dirs, want); err != nil {
			return err
		}
		b.Enforcer, err = Start(t.Context(), Config{
			Source: byHand{}, RunDir: dirs.Run, Resync: time.Hour, Log: slog.New(slog.DiscardHandler), Notify: func(State) {},
			Passed: func(whole bool, _ time.Duration) {
				if whole {
					b.syncs.Add(1)
				}
			},
		})
		return err
	})
	t.Cleanup(b.Stop)
	b.Update(func(m *Model) { m.ReplacePods(nil); m.ReplaceNamespaces(nil); m.ReplacePolicies(nil) })
	b.Check()
	for _, name := range locals {
		b.Update(func(m *Model) { m.SetPod(name, &Pod{Pod: policy.Pod{Namespace: name.Namespace, Name: name.Name}}) })
		pod, e := sandbox.NewPod(t, "pod"), &end{local: name}
		node.Must(func() error {
			ns, err := rtnl.OpenNamespace(pod.Path())
			if err != nil {
				return err
			}
			defer ns.Close()
			wiring, err := host.Attach(dirs, host.Request{
				Attachment: ipam.Attachment{Config: "c", Container: pod.Name(), Interface: "eth0"},
				Workload:   ipam.Workload{Namespace: name.Namespace, Name: name.Name}, Netns: ns,
			})
			if err == nil {
				e.addresses = []netip.Addr{wiring.Addresses[0].Prefix.Addr(), wiring.Addresses[1].Prefix.Addr()}
			}
			return err
		})
		b.listen(t, pod, e)
	}
	return b
}

const idAt = 20

func (b *bench) listen(t *testing.T, h *sandbox.Host, e *end) {
	b.ends = append(b.ends, e)
	for i, a := range e.addresses {
		e.sockets[i] = map[cluster.Protocol]*net.IPConn{}
		for protocol, number := range map[cluster.Protocol]int{cluster.TCP: 6, cluster.UDP: 17, cluster.SCTP: 132, "": []int{1, 58}[i]} {
			h.Must(func() (err error) {
				e.sockets[i][protocol], err = net.ListenIP(fmt.Sprintf("ip%d:%d", 4+2*i, number), &net.IPAddr{IP: a.AsSlice()})
				return err
			})
			socket := e.sockets[i][protocol]
			t.Cleanup(func() { _ = socket.Close() })
			go func() {
				for packet := make([]byte, 200); ; {
					if n, _, err := socket.ReadFromIP(packet); err != nil {
						return
					} else if n == idAt+4 && packet[0] == 200 {
						b.arrived <- binary.BigEndian.Uint32(packet[idAt:])
					}
				}
			}()
		}
	}
}

// A world is the cluster as the test knows it.
type world struct {
	book policy.Book
	pods map[Name]*Pod
}

func (w *world) at(e *end) *policy.Pod {
	for name, p := range w.pods {
		if name == e.local || e.local == (Name{}) && slices.Contains(p.Addresses, e.addresses[0]) {
			return &p.Pod
		}
	}
	return nil
}

func (w *world) allows(from, to *end, family int, protocol cluster.Protocol, port uint16) bool {
	judge := func(own, other *end, d cluster.Direction) bool {
		c := policy.Conn{Far: other.addresses[family], FarPod: w.at(other), FarIsOwnNode: other.isNode, Protocol: protocol, Port: port}
		return own.local == (Name{}) || w.book.Decide(w.at(own), d, c).Allowed
	}
	return judge(from, to, cluster.Outbound) && judge(to, from, cluster.Inbound)
}

// probe sends one packet of each kind between all ends. None is valid enough to be answered, or to open a way back.
func (b *bench) probe(t rapid.TB, w *world) (allowed, denied int) {
	due := map[uint32]bool{}
	for _, from := range b.ends {
		for _, to := range b.ends {
			if from == to || from.local == (Name{}) && to.local == (Name{}) {
				continue
			}
			for family := range 2 {
				for protocol, socket := range from.sockets[family] {
					for _, port := range []uint16{79, 80, 81, 83} {
						id, packet := uint32(len(b.sent)), make([]byte, idAt+4)
						b.sent = append(b.sent, fmt.Sprint(from.addresses[family], " to ", to.addresses[family], " ", protocol, " ", port))
						packet[0] = 200 // as an ICMP type, one for experiments
						binary.BigEndian.PutUint16(packet[2:], port)
						binary.BigEndian.PutUint32(packet[idAt:], id)
						_, err := socket.WriteToIP(packet, &net.IPAddr{IP: to.addresses[family].AsSlice()})
						must(t, err)
						if w.allows(from, to, family, protocol, port) {
							due[id] = true
							allowed++
						} else {
							denied++
						}
					}
				}
			}
		}
	}
	// The node's packets are always among those due. One that should not come and is late fails the next round.
	for limit := time.After(10 * time.Second); len(due) > 0 || len(b.arrived) > 0; {
		select {
		case id := <-b.arrived:
			if !due[id] {
				t.Fatalf("the kernel passes %s", b.sent[id])
			}
			delete(due, id)
		case <-limit:
			for id := range due {
				t.Fatalf("the kernel drops %s, and %d more", b.sent[id], len(due)-1)
			}
		}
	}
	return allowed, denied
}

func pick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "pick") }

func some[T any](t *rapid.T, most int, draw func(*rapid.T) T) (all []T) {
	for range rapid.IntRange(0, most).Draw(t, "count") {
		all = append(all, draw(t))
	}
	return all
}

func drawLabels(t *rapid.T) cluster.Labels {
	return pick(t, cluster.Labels{}, cluster.Labels{"k": "1"}, cluster.Labels{"k": "2"}, cluster.Labels{"k": "1", "l": "2"})
}

func drawSelector(t *rapid.T) cluster.Selector {
	return some(t, 1, drawRequirement)
}

func drawRequirement(t *rapid.T) cluster.Requirement {
	return cluster.Requirement{Key: pick(t, "k", "l"), Values: pick(t, nil, []string{"1"}, []string{"1", "2"}), Not: pick(t, false, true)}
}

func drawProtocol(t *rapid.T) cluster.Protocol {
	return pick(t, cluster.TCP, cluster.UDP, cluster.SCTP)
}

func drawRule(t *rapid.T) cluster.PolicyRule {
	peers := some(t, 2, func(t *rapid.T) (p cluster.PolicyPeer) {
		switch pick(t, "namespaces", "block", "pods") {
		case "block":
			p.Block = pick(t, blocks...)
			if except := pick(t, blocks...); p.Block.Contains(except.Addr()) && except.Bits() > p.Block.Bits() {
				p.Except = []netip.Prefix{except}
			}
			return p
		case "namespaces":
			p.Namespaces = new(pick(t, cluster.Selector{drawRequirement(t)}, nil))
		}
		p.Pods = drawSelector(t)
		return p
	})
	return cluster.PolicyRule{Peers: peers, Ports: some(t, 2, func(t *rapid.T) cluster.PolicyPort {
		p := pick(t, cluster.PolicyPort{Name: "web"}, cluster.PolicyPort{First: 80, Last: 80}, cluster.PolicyPort{First: 80, Last: 82},
			cluster.PolicyPort{First: 81, Last: 65535}, cluster.PolicyPort{Last: 65535}, cluster.PolicyPort{Name: "dns"})
		p.Protocol = drawProtocol(t)
		return p
	})}
}

func (w *world) changePolicy(t *rapid.T, m *Model) {
	name := Name{pick(t, "x", "y"), pick(t, "p", "q", "r")}
	if pick(t, false, false, false, true) {
		w.book.RemovePolicy(name.Namespace, name.Name)
		m.SetPolicy(name, Policy{})
		return
	}
	p := &cluster.NetworkPolicy{Namespace: name.Namespace, Name: name.Name, Selector: drawSelector(t), Rules: map[cluster.Direction][]cluster.PolicyRule{}}
	for _, d := range pick(t, cluster.Directions(), cluster.Directions()[:1], cluster.Directions()[1:]) {
		p.Rules[d] = some(t, 3, drawRule)
	}
	w.book.SetPolicy(p)
	m.SetPolicy(name, Policy{NetworkPolicy: p})
}

// changePod gives a far pod addresses that are free, or none, or those that a local pod has taken over since.
func (w *world) changePod(t *rapid.T, m *Model, name Name, taken []netip.Addr) {
	p := &Pod{Pod: policy.Pod{Namespace: name.Namespace, Name: name.Name, Labels: drawLabels(t)}}
	p.Ports = some(t, 4, func(t *rapid.T) cluster.ContainerPort {
		return cluster.ContainerPort{Name: pick(t, "web", "dns"), Protocol: drawProtocol(t), Number: pick[uint16](t, 80, 81)}
	})
	delete(w.pods, name)
	if slices.Contains(remotes, name) {
		if p.Addresses = pick(t, far[0], far[1], nil, taken); p.Addresses != nil && w.at(&end{addresses: p.Addresses}) != nil {
			m.SetPod(name, nil)
			return
		}
	}
	w.pods[name] = p
	m.SetPod(name, p)
}

func (w *world) changeNamespace(t *rapid.T, m *Model, name string) {
	labels := drawLabels(t)
	w.book.SetNamespace(name, labels)
	m.SetNamespace(name, labels)
}

func TestTheKernelAgreesWithTheEvaluator(t *testing.T) {
	b := newBench(t)
	taken := b.ends[len(b.ends)-1].addresses
	// A draw can panic, which must not leave the enforcer locked.
	change := func(how func(*Model)) {
		b.mu.Lock()
		defer b.mu.Unlock()
		how(b.table.Model)
	}
	var allowed, denied int
	rapid.Check(t, func(t *rapid.T) {
		w := &world{pods: map[Name]*Pod{}}
		change(func(m *Model) {
			m.ReplacePolicies(nil)
			for _, name := range namespaces {
				w.changeNamespace(t, m, name)
			}
			for _, name := range slices.Concat(locals, remotes) {
				w.changePod(t, m, name, taken)
			}
			for range 4 {
				w.changePolicy(t, m)
			}
		})
		syncs := b.syncs.Load()
		for range 3 {
			must(t, b.Check().Broken)
			yes, no := b.probe(t, w)
			allowed, denied = allowed+yes, denied+no
			change(func(m *Model) {
				w.changePod(t, m, pick(t, slices.Concat(remotes, locals)...), taken)
				if pick(t, true, false) {
					for _, name := range namespaces {
						w.changeNamespace(t, m, name)
					}
				} else if pick(t, false, true) {
					w.changePolicy(t, m)
				}
			})
		}
		must(t, b.Check().Broken)
		change(func(*Model) {
			if changed, err := b.table.sync(); changed || err != nil || b.syncs.Load() != syncs {
				t.Fatalf("the differences alone did not give the whole table: changed %t, %v", changed, err)
			}
		})
	})
	t.Logf("%d packets passed and %d were dropped", allowed, denied)
	if min(allowed, denied) < max(allowed, denied)/10 {
		t.Error("the cases are too one-sided to show much")
	}
}
