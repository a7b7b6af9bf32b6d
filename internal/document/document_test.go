package document

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// show prints a tree with sorted keys and no positions.
func show(n *Node) string {
	var parts []string
	for _, item := range n.Items {
		parts = append(parts, show(item))
	}
	for _, f := range n.Fields {
		parts = append(parts, f.Key+":"+show(f.Value))
	}
	if n.Kind == Mapping {
		slices.Sort(parts)
	}
	joined := strings.Join(parts, " ")
	return [...]string{Null: "~", Scalar: n.Text, List: "[" + joined + "]", Mapping: "{" + joined + "}"}[n.Kind]
}

func encode(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestSpellingsReadAlike(t *testing.T) {
	const clean = "a: 1\nb: [é😀, true]\nc: {d: 1}\ne:\n"
	for name, text := range map[string]string{
		"clean":             clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":               "\ufeff" + clean,
		"joined with cat":   "# first\n\ufeff" + clean,
		"UTF-16LE":          encode(binary.LittleEndian, "\ufeff"+clean),
		"UTF-16BE":          encode(binary.BigEndian, "\ufeff"+clean),
		"UTF-16LE, no mark": encode(binary.LittleEndian, clean),
		"UTF-16BE, no mark": encode(binary.BigEndian, clean),
		"JSON":              "\t{\n\t\"a\": 1,\n\t\"b\": [\"\\u00e9\\ud83d\\ude00\", true],\n\t\"c\"\n\t: {\"d\": 1}, \"e\": null\n}",
		"JSON and comments": "# note\n{\"a\": 1, \"b\": [\"é😀\", true], \"c\": {\"d\": 1}, \"e\": null,}",
		"flow":              "{a: 1, b: [é😀, true], c: {d: 1}, e: ~}",
		"quoted":            "'a': '1'\nb: [\"é😀\", \"true\"]\nc: {d: !!str 1}\ne: null\n",
		"empty documents":   "---\n# nothing\n---\n" + clean + "...\n---\n",
		"anchors":           "a: &one 1\nb: [é😀, true]\nc: {d: *one}\ne:\n",
		"merge keys":        "<<: [{a: 1, e: ~}, {a: 2, c: 3}]\nb: [é😀, true]\nc: {<<: {d: 1}}\n",
	} {
		t.Run(name, func(t *testing.T) {
			documents, problems := Parse("f", []byte(text))
			if problems != nil || len(documents) != 1 {
				t.Fatalf("got %d documents and %v", len(documents), problems)
			}
			if got, want := show(documents[0]), "{a:1 b:[é😀 true] c:{d:1} e:~}"; got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestPositions(t *testing.T) {
	for _, tc := range []struct{ name, text, want string }{
		{"YAML", "# x\r\né: 1\r\nlist:\r\n  - a\r\n  -  b\r\n", "f:2:1 f:3:1 f:5:6"},
		{"second document", "a: 1\n---\nlist: [a, b]\n", "f:3:1 f:3:1 f:3:11"},
		{"JSON", "\n{\"é\": 1, \"list\":\n\t[\"a\",  \"b\"]}", "f:2:1 f:2:10 f:3:9"},
		{"second JSON value", "{}\n{\"list\": [1,2]}", "f:2:1 f:2:2 f:2:13"},
		{"alias", "x: &b b\nlist: [a, *b]\n", "f:1:1 f:2:1 f:2:11"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			documents, problems := Parse("f", []byte(tc.text))
			if problems != nil {
				t.Fatal(problems)
			}
			root := documents[len(documents)-1]
			list, _ := root.Field("list")
			if got := fmt.Sprint(root.Pos, list.Pos, list.Value.Items[1].Pos); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	var doubling strings.Builder
	doubling.WriteString("a0: &a0 [x, x]\n")
	for i := range 40 {
		fmt.Fprintf(&doubling, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, tc := range []struct {
		name, text, want string
		documents        int
	}{
		{"repeated key", "a: 1\nb: 2\na: 3\n", `f:3:1: key "a" is given twice, first on line 1`, 1},
		{"repeated key in JSON", `{"a": 1, "a": 2}`, `f:1:10: key "a" is given twice, first on line 1`, 1},
		{"tag", "a: !Ref x\n", `f:1:4: tag "!Ref" is not supported`, 1},
		{"merge of a scalar", "<<: x\n", `f:1:5: expected a mapping to merge, found "x"`, 1},
		{"syntax", "a: 1\nb: c: d\n", "f:2:5: invalid YAML: mapping values are not allowed", 0},
		{"tab", "a:\n\tb: 1\n", "indent with spaces, not tabs", 0},
		{"open bracket", "a: [1,\nb: 2\n", "starts on line 1", 0},
		{"comment in JSON", "{\"a\": 1,\n // b\n \"c\": 2}", "f:2:2: invalid JSON: it cannot hold comments", 0},
		{"comment before JSON", "/* a\n*/ // b\n{\"c\": 2}", "f:1:1: invalid JSON: it cannot hold comments", 0},
		{"comment after JSON", "{\"c\": 2} // b", "f:1:10: invalid JSON: it cannot hold comments", 0},
		{"cut JSON", "{\"a\": [1,\n2}", "f:2:2: invalid YAML", 0},
		{"fence", "```yaml\na: 1\n```\n", "remove the Markdown fence", 0},
		{"no-break space", "a:\u00a01\nb: 2\n", "no-break spaces by plain ones; the first is at f:1:3", 0},
		{"template", "a: {{ name }}\n", "render it first", 0},
		{"unknown anchor", "a: *b\n", "f:1:4: invalid YAML: unknown anchor 'b'", 0},
		{"Latin-1", "a: 1\nb: caf\xe9\n", "f:2:7: byte 0xe9 is not valid UTF-8", 0},
		{"escape", "a: \x1b[2J\n", "f:1:4: control character U+001B", 0},
		{"half a character", "\xff\xfea", "f: the file starts like UTF-16", 0},
		{"cycle", "a: &a [*a]\n", `f:1:8: anchor "a" contains itself`, 0},
		{"aliases", doubling.String(), "aliases expand to more than the limit of 100000 values", 0},
		{"aliases of long text", "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 20) + "]", "aliases expand", 0},
		{"nested JSON", strings.Repeat("[", 1<<20), "f:1:65: nesting is deeper than the limit of 64", 0},
		{"nested YAML", strings.Repeat("- ", 1000), "nesting is deeper than the limit of 64", 0},
		{"nested by alias", "a: &a " + nest(40, "x") + "\nb: " + nest(40, "*a"), "nesting is deeper", 0},
		{"entries", "a: [" + strings.Repeat("1,", MaxEntries) + "1]", "f: the file has more than the limit of 1000000", 0},
		{"size", strings.Repeat("#", MaxBytes+1), "f: the file is larger than the limit of 16 MB", 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			documents, problems := Parse("f", []byte(tc.text))
			if len(problems) != 1 || !strings.Contains(problems.Error(), tc.want) || len(documents) != tc.documents {
				t.Errorf("got %d documents and %q, want %d and %q", len(documents), problems.Error(), tc.documents, tc.want)
			}
		})
	}
}

func nest(depth int, text string) string {
	return strings.Repeat("[", depth) + text + strings.Repeat("]", depth)
}

func TestUpToTheLimits(t *testing.T) {
	for _, text := range []string{nest(MaxDepth, "1"), nest(MaxDepth, "x"), "a: 1\n" + strings.Repeat("#", MaxBytes-5)} {
		if documents, problems := Parse("f", []byte(text)); len(documents) != 1 || problems != nil {
			t.Errorf("%.70s: got %d documents and %v", text, len(documents), problems)
		}
	}
}

func TestScalars(t *testing.T) {
	as := map[string]func(*Node) (any, error){
		"bool": func(n *Node) (any, error) { return n.Bool() },
		"int":  func(n *Node) (any, error) { return n.Int() },
		"word": func(n *Node) (any, error) { return n.Word() },
		"text": func(n *Node) (any, error) { return n.Verbatim() },
		"addr": func(n *Node) (any, error) { return n.Addr() },
	}
	for _, tc := range []struct{ as, text, want string }{
		{"bool", "Yes", "true"},
		{"bool", " ON ", "true"},
		{"bool", "off", "false"},
		{"bool", "NO", "false"},
		{"bool", "2", `expected true or false, found "2"`},
		{"int", "1500.0", "1500"},
		{"int", "010", "10"},
		{"int", "1.5", `expected a whole number, found "1.5"`},
		{"int", "NaN", `expected a whole number, found "NaN"`},
		{"int", "1e30", `"1e30" is out of range`},
		{"word", "a\u200db", "a\u200db"},
		{"word", " a b ", "a b"},
		{"word", "a\nb", `"a\nb" holds a control or invisible character`},
		{"word", "a\u202eb", `"a\u202eb" holds a control or invisible character`},
		{"word", strings.Repeat("x", 513), `"` + strings.Repeat("x", 80) + `…" is longer than the limit of 512 bytes`},
		{"text", "a\nb", "a\nb"},
		{"text", "a\x1b", `"a\x1b" holds a control character`},
		{"addr", "FD00::A", "fd00::a"},
		{"addr", "fe80::1%eth0", `expected an IP address, found "fe80::1%eth0"`},
		{"addr", "10.0.0.10/32", `"10.0.0.10/32" is a range: write the address alone, as 10.0.0.10`},
	} {
		got, err := as[tc.as](&Node{Kind: Scalar, Text: tc.text})
		if err != nil {
			got = err
		}
		if fmt.Sprint(got) != tc.want {
			t.Errorf("%q as %s: got %v, want %s", tc.text, tc.as, got, tc.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a: [1, {b: c}]\n---\n- d\n", `{"a": [1, null]} []`, "a: &a {b: 1}\nc: {<<: *a}\n", "\xff\xfea\x00", "? [a]\n: b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, problems := Parse("f", data)
		for _, p := range problems {
			if p.Pos.File != "f" || p.Message == "" {
				t.Errorf("incomplete problem %#v", p)
			}
		}
		for _, root := range documents {
			if root.Kind == Null || root.Pos == (cluster.Pos{File: "f"}) {
				t.Errorf("empty or unplaced document %#v", root)
			}
		}
	})
}
