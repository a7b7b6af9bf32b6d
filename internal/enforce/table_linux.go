package enforce

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
)

// A local is a pod's attachment on this node.
type local struct {
	ipam.Workload
	addresses []netip.Addr
	// pod is nil until the model has it. It is then kept, since a pod may outlast its object.
	pod *Pod
	program
}

func (l *local) name() Name { return Name{l.Namespace, l.Name} }

// A table is the agent's part of the policy table. It keeps no set's elements,
// which can be many times the pods, as they follow from the owners.
type table struct {
	*Model
	conn   nft.Conn
	locals map[string]*local // by veth
	// moved means that locals came or went.
	moved bool

	// What the kernel was last told.
	owners      map[netip.Addr]owner
	byNamespace map[string]map[netip.Addr]owner
	told        parts
}

// parts are the programs of all the local pods together.
type parts struct {
	verdicts map[string]map[cluster.Direction]nft.Verdict // by veth
	chains   map[string]chain
	sets     map[string]*set
}

func newTable(m *Model, conn nft.Conn) table {
	return table{Model: m, conn: conn, locals: map[string]*local{}, owners: map[netip.Addr]owner{}, byNamespace: map[string]map[netip.Addr]owner{}}
}

// setLease records what a veth is leased to, or with nil that it no longer is.
func (t *table) setLease(veth string, lease *ipam.Lease) {
	old := t.locals[veth]
	if old != nil && lease != nil && lease.Lost {
		return // it no longer tells whose pod it is
	}
	if old == nil && lease == nil || old != nil && lease != nil && old.Workload == lease.Workload && slices.Equal(old.addresses, lease.Addresses) {
		return
	}
	t.moved = true
	if old != nil {
		delete(t.locals, veth)
		t.touch(old.addresses)
	}
	if lease != nil {
		l := &local{Workload: lease.Workload, addresses: lease.Addresses}
		t.locals[veth], t.changed.pods[l.name()] = l, true
		t.touch(l.addresses)
	}
}

func (t *table) touch(addresses []netip.Addr) {
	for _, a := range addresses {
		t.changed.addresses[a] = true
	}
}

// recompile brings the local pods' programs up to date, and returns their parts if any differs.
func (t *table) recompile() (_ parts, differs bool) {
	for _, l := range t.locals {
		if !t.changed.pods[l.name()] && !t.changed.policies[l.Namespace] {
			continue
		}
		// A pod that is made again under its name is another pod.
		if p := t.pods[l.name()]; p != nil && p != l.pod && (p.UID == l.UID || p.UID == "" || l.UID == "") {
			l.pod = p
			t.touch(l.addresses)
		}
		if l.pod != nil {
			was := l.verdicts
			l.program = compile(&t.book, &l.pod.Pod, slices.DeleteFunc(cluster.Families(), func(f cluster.Family) bool { return !f.Addr(l.addresses).IsValid() }))
			t.moved = t.moved || !maps.Equal(was, l.verdicts)
		}
	}
	if !t.moved {
		return t.told, false
	}
	all := parts{map[string]map[cluster.Direction]nft.Verdict{}, map[string]chain{}, map[string]*set{}}
	for veth, l := range t.locals {
		if l.pod != nil {
			all.verdicts[veth] = l.verdicts
			maps.Copy(all.chains, l.chains)
			maps.Copy(all.sets, l.sets)
		}
	}
	t.moved = false
	return all, true
}

// reassign brings the owners up to date, and returns those that the changed addresses had. A lease has the last
// word, since it is there before the pod's status. A pod of an unknown namespace is in no group: NotIn would take it.
func (t *table) reassign() map[netip.Addr]owner {
	leased := map[netip.Addr]*Pod{}
	for _, l := range t.locals {
		for _, a := range l.addresses {
			leased[a] = l.pod
		}
		if t.changed.labels[l.Namespace] {
			t.touch(l.addresses)
		}
	}
	if len(t.changed.labels) > 0 {
		for name, p := range t.pods {
			if t.changed.labels[name.Namespace] {
				t.touch(p.Addresses)
			}
		}
	}
	former := make(map[netip.Addr]owner, len(t.changed.addresses))
	for a := range t.changed.addresses {
		pod, isLeased := leased[a]
		if !isLeased {
			pod = t.claimant(a)
		}
		var o owner
		if pod != nil && t.namespaces[pod.Namespace] != nil {
			o = owner{pod, t.namespaces[pod.Namespace]}
		}
		former[a] = t.setOwner(a, o)
	}
	t.changed = noChanges()
	return former
}

// setOwner returns the address's last one.
func (t *table) setOwner(a netip.Addr, o owner) (former owner) {
	if former = t.owners[a]; former.pod != nil {
		delete(t.owners, a)
		if delete(t.byNamespace[former.pod.Namespace], a); len(t.byNamespace[former.pod.Namespace]) == 0 {
			delete(t.byNamespace, former.pod.Namespace)
		}
	}
	if o.pod != nil {
		if t.byNamespace[o.pod.Namespace] == nil {
			t.byNamespace[o.pod.Namespace] = map[netip.Addr]owner{}
		}
		t.owners[a], t.byNamespace[o.pod.Namespace][a] = o, o
	}
	return former
}

// without keeps only the verdicts that the other lacks or has otherwise.
func (p parts) without(other parts) parts {
	left := maps.Clone(p.verdicts)
	maps.DeleteFunc(left, func(veth string, v map[cluster.Direction]nft.Verdict) bool {
		return maps.Equal(v, other.verdicts[veth])
	})
	return parts{verdicts: left}
}

// frameSets are the sets of the frame that are ours to fill.
func (p parts) frameSets() []nft.Set {
	loops := nft.Set{Name: datapath.PolicyLoops}
	for veth := range p.verdicts {
		loops.Elements = append(loops.Elements, nft.Element{Key: []nft.Value{nft.Link(veth), nft.Link(veth)}})
	}
	all := []nft.Set{loops}
	for _, d := range cluster.Directions() {
		s := nft.Set{Name: datapath.PolicyMap(d)}
		for veth, verdicts := range p.verdicts {
			s.Elements = append(s.Elements, nft.Element{Key: []nft.Value{nft.Link(veth)}, Then: verdicts[d]})
		}
		all = append(all, s)
	}
	return all
}

// patch applies what has changed, and trusts the kernel to hold what it was last told. After an error, only sync will do.
func (t *table) patch() error {
	want, differs := t.recompile()
	former := t.reassign()
	edit := t.conn.Begin(nft.Inet, datapath.PolicyTable)
	for name, s := range want.sets {
		if t.told.sets[name] == nil {
			if err := edit.AddSet(s.encode(name, t.byNamespace)); err != nil {
				return err
			}
			continue
		}
		var was, now []nft.Element
		for a, o := range former {
			was, now = append(was, s.elements(a, o)...), append(now, s.elements(a, t.owners[a])...)
		}
		edit.Change(name, was, now)
	}
	if differs {
		for name, c := range want.chains {
			if _, has := t.told.chains[name]; !has {
				edit.PutChain(c.encode(name))
			}
		}
		before := t.told.without(want).frameSets()
		for i, s := range want.without(t.told).frameSets() {
			edit.Change(s.Name, before[i].Elements, s.Elements)
		}
		want.prune(edit, slices.Collect(maps.Keys(t.told.chains)), slices.Collect(maps.Keys(t.told.sets)))
	}
	t.told = want
	_, err := edit.Commit()
	return err
}

// prune removes those of our chains and sets that no pod needs.
func (p parts) prune(edit *nft.Edit, chains, sets []string) {
	for _, name := range chains {
		if _, needed := p.chains[name]; !needed && strings.HasPrefix(name, datapath.PolicyPrefix) {
			edit.RemoveChain(name)
		}
	}
	frame := parts{}.frameSets()
	for _, name := range sets {
		if p.sets[name] == nil && strings.HasPrefix(name, datapath.PolicyPrefix) && !slices.ContainsFunc(frame, func(s nft.Set) bool { return s.Name == name }) {
			edit.RemoveSet(name)
		}
	}
}

// sync reads all that the kernel holds and changes what differs. It reports whether anything did.
func (t *table) sync() (changed bool, err error) {
	t.told, _ = t.recompile()
	t.reassign()
	edit := t.conn.Begin(nft.Inet, datapath.PolicyTable)
	have, err := edit.Inventory()
	if err != nil {
		return false, err
	}
	for name, s := range t.told.sets {
		write := edit.Align
		if !slices.Contains(have.Sets, name) {
			write = edit.AddSet
		}
		if err := write(s.encode(name, t.byNamespace)); err != nil {
			return false, err
		}
	}
	for name, c := range t.told.chains {
		if encoded := c.encode(name); !slices.Contains(have.Chains, name) || !have.HasRules(encoded) {
			edit.PutChain(encoded)
		}
	}
	for _, s := range t.told.frameSets() {
		if err := edit.Align(s); err != nil {
			return false, err
		}
	}
	t.told.prune(edit, have.Chains, have.Sets)
	return edit.Commit()
}
