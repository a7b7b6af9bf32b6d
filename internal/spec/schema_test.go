package spec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

var updateSchema = flag.Bool("update", false, "write schema.json")

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Others      json.RawMessage    `json:"additionalProperties,omitempty"`
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

func typed(names ...string) *schema { return &schema{Type: names} }

// either joins alternatives in one flat list.
func either(choices ...*schema) *schema {
	joined := &schema{}
	for _, c := range choices {
		if c.AnyOf != nil {
			joined.AnyOf = append(joined.AnyOf, c.AnyOf...)
		} else {
			joined.AnyOf = append(joined.AnyOf, c)
		}
	}
	return joined
}

func oneOrMany(item *schema) *schema {
	return either(&schema{Type: []string{"array"}, Items: item}, item)
}

type generator struct {
	reference   string
	definitions map[string]*schema
}

func (g *generator) of(t reflect.Type, f field) *schema {
	switch {
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object"}, Others: json.RawMessage(`{"type": ["string", "number", "boolean", "null"]}`)}
	case t.Kind() == reflect.Slice:
		return oneOrMany(g.of(t.Elem(), field{}))
	case t.PkgPath() != "" && strings.HasPrefix(t.Name(), "PerFamily"):
		s := g.mapping(t, f.unknown)
		if f.both {
			return either(g.of(t.Field(0).Type, f), s)
		}
		return s
	case !isSetting(t):
		g.definitions[t.Name()] = g.mapping(t, false)
		s := &schema{Ref: "#/definitions/" + t.Name()}
		if lone := shapes()[t].lone; lone != nil {
			return either(g.of(t.Field(lone.index).Type, *lone), s)
		}
		return s
	}
	var s *schema
	if items, isList := t.FieldByName("Items"); isList {
		s = oneOrMany(g.of(items.Type.Elem(), field{}))
	} else {
		s = scalarSchema(reflect.New(t.Field(0).Type).Interface())
	}
	if f.unknown {
		return either(s, &schema{Enum: []string{"unknown"}})
	}
	return s
}

func (g *generator) mapping(t reflect.Type, unknown bool) *schema {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: json.RawMessage("false")}
	for _, f := range shapes()[t].fields {
		f.unknown = f.unknown || unknown
		property := either(g.of(t.Field(f.index).Type, f), typed("null"))
		property.Description = g.meaning(shapes()[t].path, f.key)
		s.Properties[f.key] = property
	}
	return s
}

func scalarSchema(v any) *schema {
	switch v := v.(type) {
	case *bool:
		return typed("boolean")
	case *int:
		return typed("integer")
	case *netip.Prefix:
		return &schema{Type: []string{"string"}, Pattern: `^[0-9a-fA-F:.]+/[0-9]{1,3}$`}
	case *netip.Addr:
		return &schema{Type: []string{"string"}, Pattern: `^[0-9a-fA-F:.]+$`}
	case *cluster.Plugin:
		return &schema{Type: []string{"object"}, Required: []string{"type"}}
	case encoding.TextUnmarshaler:
		if refusal, ok := errors.AsType[*cluster.ChoiceError](v.UnmarshalText(nil)); ok {
			if i := slices.Index(refusal.Choices, string(cluster.ViaPeer)); i >= 0 {
				return either(&schema{Enum: slices.Delete(refusal.Choices, i, i+1)}, &schema{Type: []string{"string"}, Pattern: "^peer:.+"})
			}
			return &schema{Enum: refusal.Choices}
		}
	}
	return typed("string", "number")
}

var markdownLink = regexp.MustCompile(`\[([^]]*)\]\([^)]*\)`)

// meaning returns what the reference's table for the mapping at path says of key.
func (g *generator) meaning(path, key string) string {
	owner := strings.TrimSuffix(path[strings.LastIndex(path, ".")+1:], "[]")
	start := regexp.MustCompile("(?m)^(#+ " + owner + "$|\\| Key of `" + owner + "`)").FindStringIndex(g.reference)
	if owner == "" {
		start = []int{0, 0}
	} else if start == nil {
		return ""
	}
	section, _, _ := strings.Cut(g.reference[start[1]:], "\n#")
	for line := range strings.Lines(markdownLink.ReplaceAllString(section, "$1")) {
		if cells := strings.Split(line, "|"); len(cells) == 5 && strings.Contains(cells[1], "`"+key+"`") {
			text := strings.TrimSpace(cells[2])
			if byDefault := strings.TrimSpace(cells[3]); byDefault != "" {
				text = strings.TrimSpace(text + "\n\nDefault: " + byDefault)
			}
			return text
		}
	}
	return ""
}

func TestSchemaFollowsTheTypes(t *testing.T) {
	reference, err := os.ReadFile("../../docs/spec.md")
	if err != nil {
		t.Fatal(err)
	}
	g := generator{string(reference), map[string]*schema{}}
	root := g.mapping(descriptionType, false)
	root.Dialect, root.Title, root.Definitions = "http://json-schema.org/draft-07/schema#", "Plumbline spec", g.definitions
	root.Required, root.Properties[versionKey] = []string{versionKey}, &schema{Enum: []string{APIVersion}}
	want, err := json.MarshalIndent(root, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	if want = append(want, '\n'); *updateSchema {
		if err := os.WriteFile("schema.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(Schema, want) {
		t.Error("schema.json is stale: run go test ./internal/spec -run TestSchemaFollowsTheTypes -update")
	}
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema))
	if err := errors.Join(err, compiler.AddResource("spec.json", parsed)); err != nil {
		t.Fatal(err)
	}
	compiled := compiler.MustCompile("spec.json")
	hold := func(text string, valid bool) {
		t.Helper()
		roots, _ := document.Parse("f", []byte(text))
		for _, root := range slices.DeleteFunc(roots, func(n *document.Node) bool { return !Recognize(n) }) {
			value, err := jsonschema.UnmarshalJSON(bytes.NewReader(root.JSON()))
			if err != nil {
				t.Fatal(err)
			}
			if err, problems := compiled.Validate(value), Read(root).Problems; (err == nil) != valid || (problems == nil) != valid {
				t.Errorf("%s\nwant valid = %v; the schema says %v, and the reader %v", text, valid, err, problems)
			}
		}
	}
	examples, _ := filepath.Glob("../../examples/*.yaml")
	if len(examples) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range examples {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		hold(string(text), true)
	}
	for seed := range 100 {
		hold(randomspec.Seeded(seed), true)
	}
	for _, wrong := range []string{
		"pod: {}", "pods: {masqerade: false}", "pods: {dataplane: weave}", "pods: {cidrs: [10.0.0.0]}", "pods: {mtu: big}", "pods: {mtu: unknown}",
		"network: {subnets: [{name: a, egress: nat}]}", "pods: {chain: [{name: x}]}", "nodes: [{pods: {routing: {ipv5: direct}}}]",
	} {
		hold("apiVersion: plumbline/v1\n"+wrong, false)
	}
	hold("pods: {hairpin: true}", false)
}
