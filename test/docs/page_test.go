//go:build linux

// Package docs_test follows the README and docs/ as a reader would, and checks their links.
// "The docs' commands" in docs/architecture.md says how a page tells it what to expect.
package docs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
	"mvdan.cc/sh/v3/syntax"
)

const checkout = "../.."

// A page is one Markdown file. Its name is its path from the checkout's root.
type page struct {
	name    string
	steps   []step
	spans   []snippet // code within a sentence or a table
	links   []snippet
	anchors map[string]bool
}

// A snippet is some text of a page, and its place there as PAGE:LINE.
type snippet struct{ place, text string }

// A step is a command to type, or the text of a file to save.
type step struct {
	snippet
	file string
	// notRun is the reason for which the page excuses the command.
	notRun string
	shown  []string
	exit   int
	repeat bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readPages(t *testing.T) (pages []*page) {
	t.Helper()
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		paths, _ := filepath.Glob(filepath.Join(checkout, pattern)) // the patterns are sound
		if len(paths) == 0 {
			t.Fatal("no page matches", pattern)
		}
		for _, path := range paths {
			source, err := os.ReadFile(path)
			must(t, err)
			p, err := parsePage(strings.TrimPrefix(path, checkout+"/"), source)
			must(t, err)
			pages = append(pages, p)
		}
	}
	return pages
}

func parsePage(name string, source []byte) (*page, error) {
	p := &page{name: name, anchors: map[string]bool{}}
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	return p, ast.Walk(root, func(n ast.Node, entering bool) (_ ast.WalkStatus, err error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := n.(type) {
		case *ast.Heading:
			p.addAnchor(plainText(n, source))
		case *ast.Link:
			p.links = append(p.links, snippet{p.place(lineOf(n, source)), string(n.Destination)})
		case *ast.Image:
			p.links = append(p.links, snippet{p.place(lineOf(n, source)), string(n.Destination)})
		case *ast.CodeSpan:
			p.spans = append(p.spans, snippet{p.place(lineOf(n, source)), plainText(n, source)})
		case *ast.CodeBlock:
			err = fmt.Errorf("%s: fence this block, and name its language", p.place(lineOf(n, source)))
		case *ast.FencedCodeBlock:
			err = p.addBlock(n, source)
		}
		return ast.WalkContinue, err
	})
}

func (p *page) place(line int) string { return fmt.Sprint(p.name, ":", line) }

// lineOf returns the first line of the block that holds the node.
func lineOf(n ast.Node, source []byte) int {
	for ; n != nil; n = n.Parent() {
		if n.Type() == ast.TypeBlock && n.Lines().Len() > 0 {
			return 1 + strings.Count(string(source[:n.Lines().At(0).Start]), "\n")
		}
	}
	return 1
}

func plainText(n ast.Node, source []byte) string {
	if leaf, ok := n.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all strings.Builder
	for child := n.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

// addAnchor names a heading as GitHub does.
func (p *page) addAnchor(heading string) {
	base := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := base
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprint(base, "-", n)
	}
	p.anchors[anchor] = true
}

var (
	notRunMark = regexp.MustCompile(`^<!-- not run: (\S.*) -->\s*$`)
	fileMark   = regexp.MustCompile(`^# ([\w/.-]+\.\w+)\n`)
	exitMark   = regexp.MustCompile(`# exits (\d+)`)
	repeatMark = regexp.MustCompile(`# repeat until`)
	prompt     = regexp.MustCompile(`(?m)^\$ `)
)

func (p *page) addBlock(n *ast.FencedCodeBlock, source []byte) error {
	body, first := string(n.Lines().Value(source)), lineOf(n, source)
	var notRun string
	if comment, ok := n.PreviousSibling().(*ast.HTMLBlock); ok {
		if m := notRunMark.FindSubmatch(comment.Lines().Value(source)); m != nil {
			notRun = string(m[1])
		}
	}
	switch language := string(n.Language(source)); {
	case language == "sh" || language == "console":
		return p.addCommands(body, first, language == "console", notRun)
	case language == "" || language == "bash" || language == "shell" || prompt.MatchString(body):
		return fmt.Errorf("%s: name this block's language: sh or console for commands, text for output", p.place(first))
	case fileMark.MatchString(body):
		p.steps = append(p.steps, step{snippet: snippet{p.place(first), body}, file: fileMark.FindStringSubmatch(body)[1]})
	}
	return nil
}

// addCommands splits a block into commands. With prompts, the lines between those are output.
func (p *page) addCommands(body string, first int, prompts bool, notRun string) error {
	var current *step
	for i, line := range strings.Split(strings.TrimSuffix(body, "\n"), "\n") {
		command, prompted := strings.CutPrefix(line, "$ ")
		switch {
		case current != nil && unfinished(current.text):
			current.text += line + "\n"
		case prompted || !prompts:
			p.steps = append(p.steps, step{snippet: snippet{p.place(first + i), command + "\n"}, notRun: notRun})
			current = &p.steps[len(p.steps)-1]
		case current == nil:
			return fmt.Errorf("%s: a console block starts with a prompt", p.place(first))
		default:
			current.shown = append(current.shown, line)
		}
		if m := exitMark.FindStringSubmatch(current.text); m != nil {
			current.exit, _ = strconv.Atoi(m[1]) // they are digits
		}
		current.repeat = repeatMark.MatchString(current.text)
	}
	return nil
}

func parseShell(script string) (*syntax.File, error) {
	return syntax.NewParser().Parse(strings.NewReader(script), "")
}

func unfinished(script string) bool {
	_, err := parseShell(script)
	return strings.HasSuffix(script, "\\\n") || err != nil
}

// calls returns the words of each program that a script runs. A word that the shell would change is empty.
func calls(script string) (all [][]string, _ error) {
	file, err := parseShell(script)
	if err != nil {
		return nil, err
	}
	for n := range syntax.Preorder(file) {
		call, ok := n.(*syntax.CallExpr)
		if !ok || len(call.Args) == 0 {
			continue
		}
		var words []string
		for _, word := range call.Args {
			words = append(words, word.Lit())
		}
		if words[0] == "sudo" && len(words) > 1 {
			words = words[1:]
		}
		words[0] = filepath.Base(words[0])
		all = append(all, words)
	}
	return all, nil
}
