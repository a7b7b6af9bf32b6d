//go:build linux

package docs_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// everywhere are the programs that make test may count on. A page that runs any other waits for make e2e.
var everywhere = strings.Fields("plumbline plumbline-cni cat cd chmod cp echo export grep head install ls mkdir mv printf rm sed source tail tee")

func (p *page) runsEverywhere() bool {
	for _, s := range p.steps {
		if s.file != "" || s.notRun != "" {
			continue
		}
		all, _ := calls(s.text) // the shell will say what is wrong
		if slices.ContainsFunc(all, func(words []string) bool { return !slices.Contains(everywhere, words[0]) }) {
			return false
		}
	}
	return true
}

// settings give a page's machine what the page says that the reader has.
var settings = map[string]func(*machine){
	"docs/discovery.md":       inEKS,
	"docs/eks-bootstrap.md":   inOlderEKS,
	"docs/guides/eks-ipv6.md": inEKS,
	"docs/node.md":            withAPod,
	"docs/probe.md":           withAPod,
}

func TestPagesThatNeedOnlyOurPrograms(t *testing.T) {
	t.Parallel()
	followPages(t, true)
}

func followPages(t *testing.T, runsEverywhere bool) {
	yours, err := txtar.ParseFile("testdata/yours.txtar")
	must(t, err)
	for _, p := range readPages(t) {
		if p.runsEverywhere() != runsEverywhere || len(p.steps) == 0 {
			continue
		}
		t.Run(strings.ReplaceAll(strings.TrimPrefix(p.name, "docs/"), "/", "-"), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			for _, file := range yours.Files {
				if words := strings.Fields(file.Name); slices.Contains(words[1:], strings.TrimPrefix(p.name, "docs/")) {
					m.write(words[0], string(file.Data))
				}
			}
			if set := settings[p.name]; set != nil {
				set(m)
			}
			for _, s := range p.steps {
				if err := m.take(s); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func (m *machine) take(s step) error {
	switch {
	case s.notRun != "":
	case s.file != "":
		m.write(s.file, s.text)
	case s.repeat:
		sandbox.Await(m.t, "the page to come true", func() error { return s.compare(m.shell(s.text)) })
	default:
		return s.compare(m.shell(s.text))
	}
	return nil
}

func (s step) compare(got outcome) error {
	differs := func(format string, args ...any) error {
		return fmt.Errorf("%s: %s\n$ %s%s", s.place, fmt.Sprintf(format, args...), s.text, got.output)
	}
	last := len(got.codes) - 1
	// Earlier in a pipeline, an answer of no or a closed pipe is no fault.
	broke := slices.ContainsFunc(got.codes[:last], func(code string) bool { return code != "0" && code != "1" && code != "141" })
	if broke || got.codes[last] != strconv.Itoa(s.exit) {
		return differs("it exits %s, and the page says %d", strings.Join(got.codes, " | "), s.exit)
	}
	rest := strings.Split(got.output, "\n")
	for _, line := range s.shown {
		if line = squeeze(line); line == "" || line == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$")
		at := slices.IndexFunc(rest, func(printed string) bool { return pattern.MatchString(squeeze(printed)) })
		if at < 0 {
			return differs("it does not print, or not in this order: %s", line)
		}
		rest = rest[at+1:]
	}
	return nil
}

// squeeze lets a page narrow a table from which it leaves rows out.
func squeeze(line string) string { return strings.Join(strings.Fields(line), " ") }
