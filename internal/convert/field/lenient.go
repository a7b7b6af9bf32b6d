package field

import (
	"fmt"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/document"
)

// AnyCase follows one key in any letter case, as Go's JSON decoder does. The last one written wins.
func (f Field) AnyCase(key string) Field {
	written := key
	if f.Given() {
		for _, entry := range f.Node.Fields {
			if strings.EqualFold(entry.Key, key) {
				written = entry.Key
			}
		}
	}
	return f.Key(written)
}

// Filled reads a scalar's text as it stands, unless a template's gap is left in it.
func Filled(n *document.Node) (string, error) {
	if strings.Contains(n.Text, "{{") || strings.Contains(n.Text, "${") {
		return "", fmt.Errorf("%s looks like an unrendered template: render it first", document.Quote(n.Text))
	}
	return n.Verbatim()
}

// Text returns the scalar's trimmed text, or "" for anything else. It is for comparing, not for showing.
func (f Field) Text() string {
	if !f.Given() || f.Node.Kind != document.Scalar {
		return ""
	}
	return strings.TrimSpace(f.Node.Text)
}
