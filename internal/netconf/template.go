package netconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"text/template"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// largest bounds a template, and what it is filled to.
const largest = 1 << 20

// values are what a template can ask for. Their names are part of the spec's format.
type values struct {
	Name, StateDir, Link string
	// Plugin is our whole entry.
	Plugin  string
	MTU     int
	Hairpin bool
	// IPv4 and IPv6 are nil if pods lack the family.
	IPv4, IPv6 *family
	// Subnets are all of this node's blocks.
	Subnets []netip.Prefix
}

type family struct {
	Subnet     netip.Prefix
	Gateway    netip.Addr
	Masquerade bool
}

func valuesOf(network *plan.Network, stateDir string) values {
	// Strings and booleans always encode.
	plugin, _ := json.Marshal(ourEntry(stateDir))
	quoted, _ := json.Marshal(stateDir)
	v := values{
		Name: network.Name, Link: string(network.Link), Plugin: string(plugin), MTU: network.MTU, Hairpin: network.Hairpin,
		StateDir: string(quoted[1 : len(quoted)-1]), // it stands between the template's own quotes
	}
	for _, stack := range network.Stacks {
		if stack.EgressOnly {
			continue
		}
		var first plan.Block // an ENI pool may be empty
		if len(stack.Blocks) > 0 {
			first = stack.Blocks[0]
		}
		*cluster.Pick(stack.Family, &v.IPv4, &v.IPv6) = &family{first.Prefix, first.Gateway, stack.NAT[len(stack.NAT)-1].Action == plan.Masquerade}
		for _, b := range stack.Blocks {
			v.Subnets = append(v.Subnets, b.Prefix)
		}
	}
	return v
}

func fromTemplate(source cluster.Value[cluster.Template], network *plan.Network, stateDir string) (*list, error) {
	var l *list
	name, text, wrong := load(source)
	if wrong == nil {
		text, wrong = fill(text, valuesOf(network, stateDir))
	}
	if wrong == nil {
		l, wrong = parse(text, stateDir)
	}
	if wrong != nil {
		return nil, cluster.Problems{{Pos: source.Pos, Message: name + ": " + wrong.what, Remedy: wrong.remedy}}
	}
	return l, nil
}

// load returns the template's text, and what to call it.
func load(source cluster.Value[cluster.Template]) (name string, text []byte, wrong *fault) {
	const key, remedy = "pods.template", "give the template's text, or the path of its file from the spec's folder"
	path := strings.TrimSpace(string(source.V))
	if strings.ContainsAny(path, "{\n") {
		return key, []byte(source.V), nil
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(source.Pos.File), path)
	}
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > largest) {
		return key, nil, faultf(remedy, "%q is not a file of at most 1 MB", path)
	}
	if text, err = os.ReadFile(path); err != nil {
		return key, nil, faultf(remedy, "cannot read %q: %v", path, errors.Unwrap(err))
	}
	return fmt.Sprintf("%s %q", key, path), bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

func fill(text []byte, v values) ([]byte, *fault) {
	var out capped
	t, err := template.New("line").Funcs(template.FuncMap{"json": func(v any) (string, error) {
		data, err := json.Marshal(v)
		return string(data), err
	}}).Parse(string(text))
	if err == nil {
		err = t.Execute(&out, v)
	}
	if errors.Is(err, io.ErrShortWrite) {
		return nil, faultf("make it shorter", "it fills to more than 1 MB")
	} else if err != nil {
		var names []string
		for field := range reflect.TypeFor[values]().Fields() {
			names = append(names, "."+field.Name)
		}
		plain := strings.NewReplacer("template: line:", "line ", `executing "line" `, "", " in type netconf.values", "",
			" in type *netconf.family", "", "nil pointer evaluating *netconf.family.", "pods lack this family, so there is no ")
		return nil, faultf("it is a Go template with the values "+strings.Join(names, ", "), "%s", plain.Replace(err.Error()))
	}
	return out.Bytes(), nil
}

// A capped buffer ends a template that loops without bound.
type capped struct{ bytes.Buffer }

func (c *capped) Write(p []byte) (int, error) {
	if c.Len()+len(p) > largest {
		return 0, io.ErrShortWrite
	}
	return c.Buffer.Write(p)
}
