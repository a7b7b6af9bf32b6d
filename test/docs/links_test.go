//go:build linux

package docs_test

import (
	"fmt"
	"net/url"
	"os"
	"path"
	"testing"
)

// follow returns the file that a page's link leads to, or nothing if that is on the web.
func follow(from *page, link string, pages []*page) (string, error) {
	to, err := url.Parse(link)
	if err != nil || to.IsAbs() {
		return "", err
	}
	name := from.name
	if to.Path != "" {
		name = path.Join(path.Dir(from.name), to.Path)
	}
	if _, err := os.Stat(path.Join(checkout, name)); err != nil || to.Fragment == "" {
		return name, err
	}
	for _, p := range pages {
		if p.name == name && p.anchors[to.Fragment] {
			return name, nil
		}
	}
	return name, fmt.Errorf("%s has no heading #%s", name, to.Fragment)
}

func TestLinksResolveAndTheREADMELeadsToEveryPage(t *testing.T) {
	pages := readPages(t)
	listed := map[string]bool{"README.md": true}
	for _, p := range pages {
		for _, link := range p.links {
			name, err := follow(p, link.text, pages)
			if err != nil {
				t.Errorf("%s: %v", link.place, err)
			}
			listed[name] = listed[name] || p.name == "README.md"
		}
	}
	for _, p := range pages {
		if !listed[p.name] {
			t.Errorf("the README's table lacks %s", p.name)
		}
	}
}
