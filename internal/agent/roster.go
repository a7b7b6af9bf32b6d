package agent

import (
	"slices"
	"sync"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// A Roster takes an orchestrator's news of the nodes to the loop. Its methods may be
// called from any goroutine and never wait for the loop. A burst is merged into one pass.
type Roster struct {
	wake    chan struct{}
	trouble func(error)

	mu     sync.Mutex // guards all below
	news   news
	wanted bool
	pools  []string
}

// news is what the loop has yet to hear.
type news struct {
	self *plan.Member
	// listed means that all is the whole list, to which edits then apply.
	listed bool
	all    []plan.Member
	edits  []edit
}

// An edit is a member's new state, or with gone its end.
type edit struct {
	plan.Member
	gone bool
}

func newRoster(trouble func(error)) *Roster {
	return &Roster{wake: make(chan struct{}, 1), trouble: trouble}
}

func (r *Roster) tell(change func(*news)) {
	r.mu.Lock()
	change(&r.news)
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// SetSelf gives this node's name, pool and blocks. The pool may be empty.
func (r *Roster) SetSelf(self plan.Member) { r.tell(func(n *news) { n.self = &self }) }

// Replace gives all the other nodes, and the roster keeps the slice. Of two new claims to
// one range the earlier in the list wins. Until the first call, the node keeps the routes that it has.
func (r *Roster) Replace(members []plan.Member) {
	r.tell(func(n *news) { n.listed, n.all, n.edits = true, members, nil })
}

// Put adds another node, or changes it.
func (r *Roster) Put(m plan.Member) {
	r.tell(func(n *news) { n.edits = append(n.edits, edit{Member: m}) })
}

// Remove drops another node.
func (r *Roster) Remove(name string) {
	r.tell(func(n *news) { n.edits = append(n.edits, edit{plan.Member{Name: name}, true}) })
}

// Trouble says why the roster may be out of date, or with nil that it no longer is.
func (r *Roster) Trouble(err error) { r.trouble(err) }

// Wanted reports whether the loop has a use for the other nodes. A reload can change that.
func (r *Roster) Wanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wanted
}

// Pools lists the names of the spec's pools.
func (r *Roster) Pools() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.pools)
}

func (r *Roster) describe(wanted bool, pools []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted, r.pools = wanted, pools
}

func (r *Roster) take() news {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.news
	r.news = news{}
	return taken
}
