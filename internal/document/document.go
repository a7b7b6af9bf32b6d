// Package document turns the bytes of a YAML or JSON file into trees of values
// that know their positions. Every format is read through it, so that all of
// them take the same encodings and spellings and have the same limits.
package document

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// The limits on one file.
const (
	// MaxBytes is the largest file that is parsed.
	MaxBytes = 16 << 20
	// MaxDepth is how deep lists and mappings may nest.
	MaxDepth = 64
	// MaxEntries is how many lines and list items there may be. Each costs the parser far more than its bytes.
	MaxEntries = 1_000_000
	// MaxExpansion is how many values aliases may add.
	MaxExpansion = 100_000
)

// Parse returns the file's documents, less the empty ones, with aliases and
// merge keys expanded. After a syntax error or past a limit there are no
// documents. After a lesser problem, such as a repeated key, they are still
// returned, so that the caller can report its own problems along with it.
func Parse(name string, data []byte) ([]*Node, cluster.Problems) {
	if len(data) > MaxBytes {
		return nil, TooLarge(name, MaxBytes)
	}
	text, problems := decodeText(name, data)
	if problems != nil {
		return nil, problems
	}
	if countEntries(text) > MaxEntries {
		problems.Addf(cluster.Pos{File: name}, splitIt, "the file has more than the limit of %d lines and list items", MaxEntries)
		return nil, problems
	}
	if documents, problems, ok := parseJSON(name, text); ok {
		return documents, problems
	}
	return parseYAML(name, text)
}

const splitIt = "check that it is the right file, or split it into several"

// countEntries estimates without parsing, since the parser cannot be stopped within a document.
func countEntries(text string) int {
	count := 0
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			line = strings.TrimSuffix(line, ",")
			count += 1 + strings.Count(line, ",") + strings.Count(line, " - ")
		}
	}
	return count
}

// TooLarge is the refusal of a file of more than limit bytes.
func TooLarge(name string, limit int) cluster.Problems {
	return cluster.Problems{{
		Pos:     cluster.Pos{File: name},
		Message: fmt.Sprintf("the file is larger than the limit of %d MB", limit>>20),
		Remedy:  splitIt,
	}}
}

func tooDeep(pos cluster.Pos) cluster.Problem {
	return cluster.Problem{Pos: pos, Message: fmt.Sprintf("nesting is deeper than the limit of %d levels", MaxDepth)}
}

// A fieldSet gathers a mapping's fields and keeps the first of each key.
type fieldSet struct {
	fields []Field
	at     map[string]cluster.Pos
}

// add reports whether the key was new.
func (s *fieldSet) add(f Field) bool {
	if _, seen := s.at[f.Key]; seen {
		return false
	}
	if s.at == nil {
		s.at = map[string]cluster.Pos{}
	}
	s.at[f.Key] = f.Pos
	s.fields = append(s.fields, f)
	return true
}

func (s *fieldSet) addUnique(f Field, problems *cluster.Problems) {
	if !s.add(f) {
		problems.Addf(f.Pos, "keep one of them", "key %s is given twice, first on line %d", Quote(f.Key), s.at[f.Key].Line)
	}
}
