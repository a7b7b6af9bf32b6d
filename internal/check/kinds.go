package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A Kind documents one id. It is the source of `plumbline findings` and of docs/findings.md.
type Kind struct {
	ID ID `json:"id"`
	// Severity says, in words, when it is an error.
	Severity string `json:"severity"`
	Summary  string `json:"summary"`
	Detail   string `json:"detail"`
	Remedy   string `json:"remedy"`
}

// When a kind of finding is an error.
const (
	always     = "error"
	never      = "warning"
	ifDeclared = "warning; error if the flow is declared"
	ifNoPod    = "warning; error if no pod can start"
	ifStated   = "error; warning if it rests on a default"
)

// A Chapter is a group of related kinds.
type Chapter struct {
	Title string
	Kinds []Kind
}

// Chapters lists every kind of finding, in the order of the documentation.
func Chapters() []Chapter {
	return []Chapter{
		{"Broken flows", brokenFlowKinds()},
		{"Unknown flows", unknownFlowKinds()},
		{"NetworkPolicy", policyKinds()},
		{"Capacity", capacityKinds()},
		{"Settings", settingKinds()},
		{"Further networks, with Multus", multusKinds()},
		{"Settings that stop Cilium's agent", ciliumKinds()},
		{"Faults in other tools' files", remarkKinds()},
		{"Findings of diff and lab", changeKinds()},
		{"Faults of a live node, from doctor", doctorKinds()},
		{"Failed connections, from doctor --probe", probeKinds()},
	}
}

var kinds = sync.OnceValue(func() map[ID]Kind {
	byID := map[ID]Kind{}
	for _, chapter := range Chapters() {
		for _, k := range chapter.Kinds {
			byID[k.ID] = k
		}
	}
	return byID
})

// IDs lists the id of every kind of finding, in alphabetical order.
func IDs() []ID { return slices.Sorted(maps.Keys(kinds())) }

func remedy(id ID) string { return kinds()[id].Remedy }

// Describe returns the kind with that id, or an error that names those that exist.
func Describe(id string) (Kind, error) {
	if k, ok := kinds()[ID(id)]; ok {
		return k, nil
	}
	var names []string
	for _, known := range IDs() {
		names = append(names, string(known))
	}
	return Kind{}, fmt.Errorf("there is no finding %q: %s", id, spelling.Hint(id, names))
}

// Section is the kind's documentation, as Markdown that reads well in a terminal too.
func (k Kind) Section() string {
	return fmt.Sprintf("### %s\n\n%s\n\n%s\n%s\n", k.ID, wrap(k.Summary+" "+k.Detail, ""),
		wrap("- Severity: "+k.Severity+".", "  "), wrap("- Remedy: "+k.Remedy+".", "  "))
}

func wrap(text, indent string) string {
	const width = 100
	var b strings.Builder
	column := 0
	for word := range strings.FieldsSeq(text) {
		switch {
		case column == 0:
		case column+1+len(word) > width && word != "-": // a line that starts with a dash would be a list item
			b.WriteString("\n" + indent)
			column = len(indent)
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += len(word)
	}
	return b.String()
}
