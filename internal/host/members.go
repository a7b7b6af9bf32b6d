//go:build linux

package host

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// What a plan says of the other nodes grows with the cluster, and attaching a pod
// needs none of it. So it has a file of its own, named for the hash of its first
// line, which lists them all. Each further line is a change, appended by [Swap].

const membersPrefix, membersSuffix = "members-", ".jsonl"

// ways are the parts of a plan that lead to other nodes.
type ways struct {
	Routes  []plan.Route  `json:"routes,omitempty"`
	Remotes []plan.Remote `json:"remotes,omitempty"`
	Senders []netip.Addr  `json:"senders,omitempty"`
}

// A membersChange is one line of the file.
type membersChange struct {
	Gone ways `json:"gone,omitzero"`
	Come ways `json:"come"`
}

func leadsAway(r plan.Route) bool { return r.Via.IsValid() }

func waysOf(p *plan.Node) (w ways) {
	for _, r := range p.Routes {
		if leadsAway(r) {
			w.Routes = append(w.Routes, r)
		}
	}
	if p.Tunnel != nil {
		w.Remotes, w.Senders = p.Tunnel.Remotes, p.Tunnel.Senders
	}
	return w
}

// withWays returns a copy of the plan that has these ways in place of its own.
func withWays(p plan.Node, w ways) *plan.Node {
	var own []plan.Route
	for _, r := range p.Routes {
		if !leadsAway(r) {
			own = append(own, r)
		}
	}
	own = append(own, w.Routes...)
	p.Routes = own
	if p.Tunnel != nil {
		p.Tunnel = new(*p.Tunnel)
		p.Tunnel.Remotes, p.Tunnel.Senders = w.Remotes, w.Senders
	}
	return &p
}

func (w *ways) change(c membersChange) {
	for _, gone := range c.Gone.Routes {
		w.Routes = slices.DeleteFunc(w.Routes, func(r plan.Route) bool { return r.Table == gone.Table && r.To == gone.To })
	}
	for _, gone := range c.Gone.Remotes {
		w.Remotes = slices.DeleteFunc(w.Remotes, func(r plan.Remote) bool { return r.Underlay == gone.Underlay })
	}
	w.Senders = slices.DeleteFunc(w.Senders, func(a netip.Addr) bool { return slices.Contains(c.Gone.Senders, a) })
	w.Routes, w.Remotes, w.Senders = append(w.Routes, c.Come.Routes...), append(w.Remotes, c.Come.Remotes...), append(w.Senders, c.Come.Senders...)
}

func (c membersChange) line() ([]byte, error) {
	raw, err := json.Marshal(c)
	if err != nil {
		return nil, fmt.Errorf("encode the ways to the other nodes: %w", err)
	}
	return append(raw, '\n'), nil
}

func (s *storedPlan) setMembersAside() (err error) {
	if s.Plan.Network.Addresses != cluster.NodeBlocks {
		return nil
	}
	if s.rawMembers, err = (membersChange{Come: waysOf(s.Plan)}).line(); err != nil {
		return err
	}
	sum := sha256.Sum256(s.rawMembers)
	s.Plan, s.Members = withWays(*s.Plan, ways{}), fmt.Sprintf("%s%x%s", membersPrefix, sum[:8], membersSuffix)
	return nil
}

func readMembers(path string) (w ways, err error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return w, err
	}
	err = fmt.Errorf("%s: %w", path, ondisk.ErrDamaged)
	for line := range bytes.Lines(raw) {
		var c membersChange
		if json.Unmarshal(line, &c) != nil {
			break // a crash can cut an appended line short, but not the first
		}
		w.change(c)
		err = nil
	}
	return w, err
}

// appendMembers does not wait for the disk: what a power cut takes, the orchestrator says again.
func appendMembers(path string, c membersChange) error {
	line, err := c.line()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return ondisk.Explain(err)
	}
	before, err := file.Stat()
	if err == nil {
		if _, err = file.Write(line); err != nil {
			_ = file.Truncate(before.Size()) // half a line would hide all that follow
		}
	}
	return ondisk.Explain(errors.Join(err, file.Close()))
}

// removeMembers removes the files that no plan names any more, and unfinished ones. One that stays does no harm.
func removeMembers(dir, but string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if name := e.Name(); name != but && strings.HasPrefix(strings.TrimPrefix(name, "."), membersPrefix) && strings.HasSuffix(strings.TrimRight(name, "0123456789"), membersSuffix) {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
}

// wholePlans is [node.plans] with the ways to the other nodes.
func (n *node) wholePlans() ([]*plan.Node, error) {
	s, plans := &n.stored, n.plans()
	switch {
	case s.Plan == nil:
		return plans, nil
	case s.Members == "":
		s.whole = s.Plan
	case s.whole == nil:
		w, err := readMembers(filepath.Join(n.dirs.State, s.Members))
		if err != nil {
			return nil, fmt.Errorf("read the ways to the other nodes: %w; run `plumbline node up`, or the agent", err)
		}
		s.whole = withWays(*s.Plan, w)
	}
	plans[0] = s.whole
	return plans, nil
}
