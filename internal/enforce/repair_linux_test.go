package enforce

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

// fill gives the bench a world that has every kind of chain and set.
func (b *bench) fill(t *testing.T) *world {
	w := &world{pods: map[Name]*Pod{}}
	rules := []cluster.PolicyRule{
		{Peers: []cluster.PolicyPeer{{}}, Ports: []cluster.PolicyPort{{Protocol: cluster.TCP, Name: "web"}, {Protocol: cluster.UDP, First: 80, Last: 82}}},
		{Peers: []cluster.PolicyPeer{{Block: blocks[0], Except: blocks[1:2]}, {Block: blocks[6], Except: blocks[7:8]}}, Ports: []cluster.PolicyPort{{Protocol: cluster.SCTP, Last: 65535}}},
	}
	p := &cluster.NetworkPolicy{Namespace: "x", Name: "p", Rules: map[cluster.Direction][]cluster.PolicyRule{cluster.Inbound: rules, cluster.Outbound: rules}}
	w.book.SetPolicy(p)
	b.Update(func(m *Model) {
		m.ReplaceNamespaces(map[string]cluster.Labels{"x": {}, "y": {}})
		m.SetPolicy(Name{"x", "p"}, Policy{NetworkPolicy: p})
		for _, name := range append(slices.Clone(locals), remotes[0]) {
			pod := &Pod{}
			pod.Namespace, pod.Name, pod.Ports = name.Namespace, name.Name, []cluster.ContainerPort{{Name: "web", Protocol: cluster.TCP, Number: 80}}
			if w.pods[name] = pod; name == remotes[0] {
				pod.Addresses = far[0]
			}
			m.SetPod(name, pod)
		}
	})
	must(t, b.Check().Broken)
	return w
}

func TestReadingTheTableBackUndoesEdits(t *testing.T) {
	b := newBench(t)
	w := b.fill(t)
	b.mu.Lock()
	edit := b.table.conn.Begin(nft.Inet, datapath.PolicyTable)
	for name := range b.table.told.chains {
		edit.PutChain(nft.Chain{Name: name, Rules: []nft.Rule{{nft.Accept}}})
	}
	for name, s := range b.table.told.sets {
		switch stranger := s.family.Addr(far[2]); {
		case s.ranges != nil:
			must(t, edit.Align(nft.RangeSet(name, s.family, []netip.Prefix{s.family.Everything()})))
		case s.group != nil:
			must(t, edit.Align(nft.Set{Name: name, Elements: []nft.Element{{Key: []nft.Value{nft.Addr(stranger)}}}}))
		}
	}
	_, err := edit.Commit()
	b.nextSync = time.Now()
	b.mu.Unlock()
	must(t, err)
	must(t, b.Check().Broken)
	b.probe(t, w)
}

func TestAnAddressThatTwoPodsListIsTheNewcomers(t *testing.T) {
	a, now := far[0][0], time.Now()
	pod := func(name string, age time.Duration, leaving bool) *Pod {
		p := &Pod{Addresses: far[0], Created: now.Add(-age), Leaving: leaving}
		p.Name = name
		return p
	}
	pods := []*Pod{pod("young", time.Minute, false), pod("old", time.Hour, false), pod("leaving", 0, true)}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(nil)
		for _, p := range rapid.Permutation(pods).Draw(t, "order") {
			m.SetPod(p.name(), p)
		}
		for _, want := range append(pods[:3:3], nil) {
			if got := m.claimant(a); got != want {
				t.Fatalf("%s is %v's, not %v's", a, got, want)
			} else if got != nil {
				m.SetPod(got.name(), nil)
			}
		}
	})
}

func TestAPodWhoseLeaseIsLostKeepsItsPolicies(t *testing.T) {
	const veth = "plv0"
	whole := &ipam.Lease{Workload: ipam.Workload{Namespace: "shop", Name: "web"}}
	local := newTable(newModel(nil), nft.Conn{})
	local.setLease(veth, whole)
	if local.setLease(veth, &ipam.Lease{Lost: true}); local.locals[veth].Workload != whole.Workload {
		t.Errorf("the veth is now that of %+v", local.locals[veth].Workload)
	}
}
