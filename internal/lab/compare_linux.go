package lab

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

const (
	// probeLimit lets a lost first packet be sent once more.
	probeLimit = 1300 * time.Millisecond
	// secondLimit is for a silence that was not predicted: a busy machine must not pass for a drop.
	secondLimit  = 4 * time.Second
	probesAtOnce = 800
)

// A trial is one predicted connection, and what became of it.
type trial struct {
	predicted reach.Trip
	observed  fleet.Fate
	source    netip.Addr
}

// probeAll opens every connection of every flow that can be run, side by side.
func (l *lab) probeAll() (*Result, error) {
	result := &Result{StandIn: slices.ContainsFunc(l.Nodes, playsAnother), Flows: make([]Outcome, len(l.predictions))}
	trials := make([][]*trial, len(l.predictions))
	for i, answer := range l.predictions {
		result.Flows[i] = Outcome{Flow: answer.Flow, Predicted: answer.Fate, Skipped: l.whySkipped(answer)}
		if result.Flows[i].Skipped == "" {
			for _, trip := range answer.Trips {
				trials[i] = append(trials[i], l.schedule(trip))
			}
		}
	}
	for i, s := range l.shifts {
		if err := l.begin(s); err != nil {
			return nil, err
		}
		if i == 0 {
			if err := l.beforeProbes(); err != nil {
				return nil, err
			}
			l.sayf("probing (flows: %d, connections: %d)", len(result.Flows), len(slices.Concat(trials...)))
		}
		if err := l.run(s.trials, probeLimit); err != nil {
			return nil, err
		}
		silent := slices.DeleteFunc(s.trials, func(t *trial) bool {
			return t.observed.Verdict == cluster.Delivered || t.predicted.Verdict == cluster.Dropped
		})
		if err := l.run(silent, secondLimit); err != nil {
			return nil, err
		}
	}
	for i := range result.Flows {
		result.Flows[i].record(trials[i])
	}
	return result, nil
}

func (l *lab) run(trials []*trial, limit time.Duration) error {
	var group errgroup.Group
	group.SetLimit(probesAtOnce)
	for _, t := range trials {
		group.Go(func() (err error) {
			if t.observed, t.source, err = l.probe(t.predicted.Conn, limit); err != nil {
				return fmt.Errorf("probe from %s to %s: %w", t.predicted.From, t.predicted.To, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// whySkipped says why a flow cannot be run, or nothing if it can.
func (l *lab) whySkipped(answer reach.Answer) string {
	provider := l.Cluster.Network.Provider.V
	for _, t := range answer.Trips {
		a := t.Dial.Addr()
		switch {
		case t.Verdict == cluster.Unknown:
			return "unknown: " + t.Reason
		case t.Gap == fleet.NoAddress || t.From.Node == nil && !t.From.Addr.IsValid():
			return "one end has no address to probe with"
		case t.Receiver.Pod != nil && t.Receiver.Pod.Spare:
			return "the lab keeps that address for workloads"
		case answer.NamesWorkload() && l.whyNoWorkload(answer.Flow, t) != "":
			return l.whyNoWorkload(answer.Flow, t)
		case fleet.NAT64Range().Contains(a):
			return "the lab has no NAT64"
		case fleet.IsMetadata(a) && (a != fleet.MetadataAddr(provider, cluster.FamilyOf(a)) || !l.SamePart(a, metadataAddr(provider, cluster.FamilyOf(a)))):
			return "the spec singles out the real metadata address, which the lab never dials"
		}
	}
	return ""
}

// record joins a flow's trials. Each connection must agree, as two wrong ones could add up to the right verdict.
func (o *Outcome) record(trials []*trial) {
	if len(trials) == 0 {
		return
	}
	o.Observed = &Observation{Connections: len(trials)}
	for _, t := range trials {
		o.Observed.Fate = o.Observed.Join(t.observed)
		if !o.Observed.Source.IsValid() {
			o.Observed.Source = t.source
		}
		if p := t.predicted; p.Fate != t.observed {
			o.Disagreements = append(o.Disagreements, fmt.Sprintf("%s to %s at %s: predicted %s, observed %s", p.From, p.To, p.Dial, p.Fate, t.observed))
		}
	}
}
