//go:build linux

package docs_test

import (
	"fmt"
	"strings"
	"testing"
)

// A test of the docs that passed everything would look just like sound docs.
func TestAWrongPageFails(t *testing.T) {
	t.Parallel()
	m, help := newMachine(t), newManual(t)
	problems := func(source string) string {
		p, err := parsePage("README.md", []byte(strings.ReplaceAll(source, "'''", "```")))
		if err != nil {
			return err.Error()
		}
		var found []error
		for _, s := range p.steps {
			found = append(found, m.take(s))
		}
		for _, link := range p.links {
			_, err := follow(p, link.text, []*page{p})
			found = append(found, err)
		}
		for _, span := range p.spans {
			found = append(found, help.verify(strings.Fields(span.text)[1:]))
		}
		return strings.TrimSpace(strings.Trim(strings.ReplaceAll(fmt.Sprint(found), "<nil>", ""), "[]"))
	}
	for _, c := range []struct{ source, want string }{
		{"# A b's `plumbline`\n[here](#a-bs-plumbline)\n'''yaml\n# a.yaml\nk:  v\n'''\n'''console\n$ f=a.yaml\n$ cat \\\n $f\nk: …\n$ false # exits 1\n'''", ""},
		{"<!-- not run: it would fail -->\n'''sh\nfalse\n'''", ""},
		{"<!-- not run: -->\n'''sh\nfalse\n'''", "README.md:3: it exits 1"},
		{"'''sh\ntrue # exits 1\n'''", "it exits 0, and the page says 1"},
		{"'''sh\nplumbline check missing.yaml | cat\n'''", "it exits 2 | 0"},
		{"'''console\n$ printf 'a\\nb\\n'\nb\na\n'''", "not in this order: a"},
		{"'''console\n$ echo ab\na\n'''", "does not print"},
		{"'''sh\necho >/usr/a-real-file\n'''", "Read-only file system"},
		{"'''bash\ntrue\n'''", "name this block's language"},
		{"[gone](docs/gone.md)", "no such file"},
		{"[gone](#gone)", "no heading #gone"},
		{"`plumbline node sideways`", `no command "sideways"`},
		{"`plumbline node up --dry`", "no flag --dry"},
	} {
		if got := problems(c.source); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s\nwant %q, got %q", c.source, c.want, got)
		}
	}
}
