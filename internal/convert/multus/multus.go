// Package multus renders Multus's configuration, and reads the networks that pods ask it for.
//
// What is wrong in a definition or an annotation stays with it in the model, to be a finding:
// the API server takes both as plain text, so they are found in clusters that run.
package multus

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// decode reads the JSON in a string as strictly as Multus does, and returns it again with its positions.
func decode[T any](f field.Field, into *T) (*document.Node, error) {
	text := f.Node.Text
	err := json.Unmarshal([]byte(text), into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := min(max(int(syntax.Offset)-1, 0), len(strings.TrimRight(text, " \t\r\n")))
		if strings.Contains(strings.TrimSpace(text), "\n") {
			return nil, fmt.Errorf("its line %d is not JSON: %w", 1+strings.Count(text[:at], "\n"), err)
		}
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return nil, fmt.Errorf("%q cannot be a JSON %s", wrong.Field, wrong.Value)
	} else if ok {
		return nil, fmt.Errorf("a JSON %s is out of place in it", wrong.Value)
	}
	// Go's decoder lets a later key win, where ours complains and reads on.
	roots, problems := f.Node.Embedded()
	switch {
	case err != nil:
		return nil, err
	case len(roots) > 0:
		return roots[0], nil
	case len(problems) > 0:
		return nil, errors.New(problems[0].Message)
	}
	return nil, errors.New("it holds nothing")
}

// isText reports whether the field is a string, as the API server demands.
func isText(f field.Field, faults *cluster.Problems) bool {
	if f.Node.Kind == document.Scalar && !f.Node.Literal {
		return true
	}
	faults.Addf(f.Pos, `put it in quotes, or "|" after the key`, "%v", f.Node.Mismatch("a string"))
	return false
}

// lenient reads an address, alone or with the length of its range.
func lenient(n *document.Node) (netip.Prefix, error) {
	if p, err := netip.ParsePrefix(n.Text); err == nil {
		return p, nil
	}
	if a, err := netip.ParseAddr(n.Text); err == nil && a.Zone() == "" {
		return prefixes.Single(a.Unmap()), nil
	}
	return netip.Prefix{}, n.Mismatch("an address or a CIDR")
}
