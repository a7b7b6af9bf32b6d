//go:build linux

package docs_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A manual knows the commands and flags that plumbline's own help offers.
type manual struct {
	t     *testing.T
	host  *sandbox.Host
	helps map[string]string
}

func newManual(t *testing.T) *manual {
	return &manual{t, sandbox.NewHost(t, "help"), map[string]string{}}
}

func (m *manual) help(command []string) string {
	key := strings.Join(command, " ")
	if _, known := m.helps[key]; !known {
		m.helps[key] = m.host.Run(append([]string{sandbox.Plumbline(m.t), "help"}, command...)...)
	}
	return m.helps[key]
}

var (
	commandWord = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	flagWord    = regexp.MustCompile(`^\[?(--?[a-z][a-z0-9-]*)`)
)

// verify looks up the words after "plumbline".
func (m *manual) verify(words []string) error {
	var command []string
	for _, word := range words {
		_, offered, hasCommands := strings.Cut(m.help(command), "Available Commands:")
		if !hasCommands || !commandWord.MatchString(word) {
			break
		}
		if !strings.Contains(offered, "\n  "+word+" ") {
			return fmt.Errorf("plumbline %s has no command %q", strings.Join(command, " "), word)
		}
		command = append(command, word)
	}
	for _, word := range words {
		flag := flagWord.FindStringSubmatch(word)
		if flag != nil && !regexp.MustCompile(`\s`+flag[1]+`[\s,]`).MatchString(m.help(command)) {
			return fmt.Errorf("plumbline %s has no flag %s", strings.Join(command, " "), flag[1])
		}
	}
	return nil
}

// The commands that are run answer for themselves.
func TestCommandsThatAreNotRunExist(t *testing.T) {
	t.Parallel()
	m := newManual(t)
	verify := func(s snippet, all [][]string) {
		for _, words := range all {
			if words[0] != "plumbline" {
				continue
			}
			if err := m.verify(words[1:]); err != nil {
				t.Errorf("%s: %v", s.place, err)
			}
		}
	}
	for _, p := range readPages(t) {
		for _, s := range p.steps {
			if s.notRun == "" {
				continue
			}
			all, err := calls(s.text)
			if err != nil {
				t.Errorf("%s: %v", s.place, err)
			}
			verify(s.snippet, all)
		}
		for _, span := range p.spans {
			all, _ := calls(span.text) // most are no commands
			verify(span, all)
		}
	}
}
