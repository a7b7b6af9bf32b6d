package check

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A survey gathers the findings that follow from the settings, with no packet behind them.
type survey struct {
	*reach.World
	// pools are those that have nodes, and nodeSubnets the subnets that those stand in.
	pools       []*cluster.Pool
	nodeSubnets map[*cluster.Subnet]bool
	// nicSubnets hold the nodes' further interfaces and their pods' ENIs.
	nicSubnets map[*cluster.Subnet]bool

	found []Finding
	index map[cause]int
	// explains leads from what the walk or the fleet would report to the finding that has said it.
	explains map[cause]int
	// hopeless has the places of the settings that leave no address for any pod.
	hopeless map[cluster.Pos]bool
	// covering holds the pod ranges whose blocks overlap nodes, and entangled the stand-ins that this touches.
	covering  rangeIndex[cause]
	entangled map[*fleet.Node]cause
}

// A cause is one kind of finding at one place.
type cause struct {
	id  ID
	pos cluster.Pos
}

func newSurvey(w *reach.World) *survey {
	s := &survey{
		World: w, nodeSubnets: map[*cluster.Subnet]bool{}, nicSubnets: map[*cluster.Subnet]bool{},
		index: map[cause]int{}, explains: map[cause]int{},
		hopeless: map[cluster.Pos]bool{}, entangled: map[*fleet.Node]cause{},
	}
	for i := range w.Cluster.Nodes {
		pool := &w.Cluster.Nodes[i]
		if pool.Count.V == 0 {
			continue
		}
		s.pools = append(s.pools, pool)
		for _, name := range pool.Subnets.Items {
			s.nodeSubnets[w.Cluster.Subnet(name.V)] = true
		}
		for _, name := range pool.PodSubnets.Items {
			s.nicSubnets[w.Cluster.Subnet(name.V)] = true
		}
		for _, nic := range pool.Interfaces {
			s.nicSubnets[w.Cluster.Subnet(nic.Subnet.V)] = true
		}
	}
	return s
}

// report records a finding and returns its index. Pools that share a setting
// share its finding, which is told in the words of the first of the worst.
func (s *survey) report(id ID, severity Severity, pos cluster.Pos, format string, args ...any) int {
	at := cause{id, pos.Or(s.Cluster.Pos)}
	i, seen := s.index[at]
	if !seen {
		i = len(s.found)
		s.index[at], s.found = i, append(s.found, Finding{ID: id, Position: at.pos, Remedy: remedy(id), Fixes: []Fix{}})
	}
	if f := &s.found[i]; !seen || severity.rank() < f.Severity.rank() {
		f.Severity, f.Message = severity, fmt.Sprintf(format, args...)
	}
	return i
}

// explain makes a finding stand for others that only follow from it.
func (s *survey) explain(finding int, id ID, places ...cluster.Pos) {
	for _, pos := range places {
		s.explains[cause{id, pos}] = finding
	}
}

// adopt takes in the findings about flows. One that is explained already adds only its flows.
func (s *survey) adopt(findings []Finding) {
	for _, f := range findings {
		i, explained := s.explains[cause{f.ID, f.Position}]
		if !explained {
			s.found = append(s.found, f)
			continue
		}
		for _, flow := range f.Flows {
			if !slices.Contains(s.found[i].Flows, flow) {
				s.found[i].Flows = append(s.found[i].Flows, flow)
			}
		}
	}
}

// erring returns the causes of the errors found so far.
func (s *survey) erring() map[cause]bool {
	causes := map[cause]bool{}
	for _, f := range s.found {
		if f.Severity == Error {
			causes[cause{f.ID, f.Position}] = true
		}
	}
	for c, i := range s.explains {
		if s.found[i].Severity == Error {
			causes[c] = true
		}
	}
	return causes
}

// errorIf is the severity of a finding that may rest on a guess.
func errorIf(certain bool) Severity {
	if certain {
		return Error
	}
	return Warning
}
