package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A Severity says how much a finding matters.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Note    Severity = "note"
)

func (s Severity) rank() int { return slices.Index([]Severity{Error, Warning, Note}, s) }

// A Finding is one cause, and all the expectations that it breaks or leaves in doubt.
type Finding struct {
	ID       ID           `json:"id"`
	Severity Severity     `json:"severity"`
	Message  string       `json:"message"`
	Position cluster.Pos  `json:"position"`
	Remedy   string       `json:"remedy"`
	Flows    []fleet.Flow `json:"flows,omitempty"`
	Fixes    []Fix        `json:"fixes"`
	// Ignored is the spec's reason for making this a note.
	Ignored string `json:"ignored,omitempty"`
}

// A Fix is a spec fragment that is known to cure a finding.
type Fix struct {
	Summary string `json:"summary"`
	Patch   string `json:"patch"`
}

// A ledger gathers broken expectations by their cause.
type ledger struct {
	entries []*entry
	blame   func(reach.Trip) cause
}

type entry struct {
	Finding
	reason string
	// verb is what the senders do: "cannot reach".
	verb string
	// receivers holds the words for each of Flows' far ends.
	receivers []string
}

// judge records how the answer's connections fall short of the expectation.
func (l *ledger) judge(e *expectation, a reach.Answer) {
	var whole fleet.Fate
	for _, t := range a.Trips {
		whole = whole.Join(t.Fate)
	}
	if len(a.Trips) == 0 || whole.Verdict == e.Verdict && (e.SeenAs == "" || e.SeenAs == whole.SeenAs) {
		return
	}
	for _, t := range a.Trips {
		blamed := l.blame(t)
		id, severity, pos, verb := blamed.id, Error, blamed.pos, "cannot reach"
		switch {
		case t.Verdict == cluster.Unknown:
			severity, verb = Warning, "may or may not reach"
		case t.Verdict == cluster.Dropped && (e.Verdict == cluster.Dropped || e.Verdict == whole.Verdict):
			continue
		case t.Verdict == cluster.Dropped && e.Verdict == cluster.Delivered:
			if e.demand == hoped {
				severity = Warning
			}
		case e.Verdict != cluster.Delivered && e.Verdict != whole.Verdict:
			id, pos = UnexpectedVerdict, e.pos
			if t.Verdict == cluster.Delivered {
				verb, t.Reason = "can reach", "it is "+t.String()
			}
			t.Reason = fmt.Sprintf("the flow is declared %s, but %s", e.Verdict, t.Reason)
		case e.SeenAs != "" && e.SeenAs != t.SeenAs && e.SeenAs != whole.SeenAs:
			id, verb = UnexpectedSource, fmt.Sprintf("are seen as %s, not as %s, by", t.SeenAs, e.SeenAs)
		default:
			continue
		}
		l.record(Finding{ID: id, Severity: severity, Position: pos}, verb, t, a)
	}
}

func (l *ledger) record(f Finding, verb string, t reach.Trip, a reach.Answer) {
	i := slices.IndexFunc(l.entries, func(e *entry) bool {
		return e.ID == f.ID && e.Position == f.Position && e.verb == verb
	})
	if i < 0 {
		i, l.entries = len(l.entries), append(l.entries, &entry{Finding: f, reason: t.Reason, verb: verb})
	}
	e := l.entries[i]
	if slices.Contains(e.Flows, a.Flow) {
		return
	}
	if f.Severity.rank() < e.Severity.rank() {
		e.Severity = f.Severity
	}
	receiver := receiverOf(a.Flow, t.From.Node == nil)
	alike := func(other reach.Trip) bool { return other.Fate == t.Fate }
	if slices.ContainsFunc(a.Trips, func(other reach.Trip) bool { return !alike(other) }) {
		receiver += " (" + reach.Which(a.Trips, alike) + ")"
	}
	e.Flows, e.receivers = append(e.Flows, a.Flow), append(e.receivers, receiver)
}

func (l *ledger) findings() []Finding {
	findings := []Finding{}
	for _, e := range l.entries {
		e.Message = phrase(e.Flows, e.receivers, e.verb) + ": " + e.reason
		e.Remedy, e.Fixes = remedy(e.ID), []Fix{}
		findings = append(findings, e.Finding)
	}
	return findings
}

func receiverOf(flow fleet.Flow, fromOutside bool) string {
	receiver := noun(flow.To)
	if fromOutside { // no node is then "another"
		receiver = strings.Replace(receiver, " on other nodes", "", 1)
	}
	if flow.NamesWorkload() && (flow.Port != 0 || flow.Protocol != "") {
		receiver += " on" + strings.TrimPrefix(flow.Destination(), flow.To.String())
	}
	if flow.Family == cluster.IPv6 {
		receiver += " over IPv6"
	}
	return receiver
}

// phrase gives each sender a clause. There is a receiver for each flow.
func phrase(flows []fleet.Flow, receivers []string, verb string) string {
	var senders []cluster.Party
	bySender := map[cluster.Party][]string{}
	for i, flow := range flows {
		if bySender[flow.From] == nil {
			senders = append(senders, flow.From)
		}
		bySender[flow.From] = append(bySender[flow.From], receivers[i])
	}
	// One policy may cut off hundreds of workloads, and the finding's flows list them all.
	const mostWorkloads = 3
	var clauses []string
	workloads := 0
	for _, from := range senders {
		if from.Kind == cluster.WorkloadParty {
			if workloads++; workloads > mostWorkloads {
				continue
			}
		}
		clauses = append(clauses, fmt.Sprintf("%s %s %s", subject(from), verb, list(bySender[from])))
	}
	if workloads > mostWorkloads {
		clauses = append(clauses, fmt.Sprintf("likewise %d more", workloads-mostWorkloads))
	}
	return strings.Join(clauses, "; ")
}

// list joins receivers, and says once what narrows them all alike.
func list(receivers []string) string {
	_, shared, _ := strings.Cut(receivers[0], " (")
	suffix := " (" + shared
	if slices.ContainsFunc(receivers, func(r string) bool { return !strings.HasSuffix(r, suffix) }) {
		suffix = ""
	}
	words := make([]string, len(receivers))
	for i, r := range receivers {
		words[i] = strings.TrimSuffix(r, suffix)
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " or " + words[last] + suffix
	}
	return words[0] + suffix
}

// subject names a sender in the plural, so that one verb serves all.
func subject(p cluster.Party) string {
	switch p.Kind {
	case cluster.PodParty, cluster.NodeParty:
		return inPool(string(p.Kind)+"s", p)
	case cluster.WorkloadParty:
		return "pods of " + p.Name
	case cluster.InternetParty:
		return "hosts on the internet"
	default:
		return "hosts of " + noun(p)
	}
}

func noun(p cluster.Party) string {
	nouns := map[cluster.PartyKind]string{
		cluster.PodParty: "pods on other nodes", cluster.NodeParty: "nodes", cluster.NeighborParty: "pods on their own node",
		cluster.SelfParty: "their own mapped ports", cluster.HostPortParty: "ports mapped on other nodes",
		cluster.ServiceParty: "Services", cluster.DNSParty: "the cluster's DNS", cluster.InternetParty: "the internet",
		cluster.ControlPlaneParty: "the control plane", cluster.MetadataParty: "the metadata service",
	}
	if word, ok := nouns[p.Kind]; ok {
		return inPool(word, p)
	}
	return p.String()
}

func inPool(words string, p cluster.Party) string {
	if p.Pool == "" {
		return words
	}
	return fmt.Sprintf("%s of pool %q", words, p.Pool)
}
