package document

import (
	"encoding/json"
	"strings"
)

// JSON writes the value for a reader to which types matter. Keys keep their order.
func (n *Node) JSON() []byte { return n.appendJSON(nil) }

func (n *Node) appendJSON(out []byte) []byte {
	switch n.Kind {
	case Null:
		return append(out, "null"...)
	case List:
		out = append(out, '[')
		for i, item := range n.Items {
			if i > 0 {
				out = append(out, ',')
			}
			out = item.appendJSON(out)
		}
		return append(out, ']')
	case Mapping:
		out = append(out, '{')
		for i, f := range n.Fields {
			if i > 0 {
				out = append(out, ',')
			}
			out = f.Value.appendJSON(append(appendString(out, f.Key), ':'))
		}
		return append(out, '}')
	default:
		if literal := strings.ToLower(n.Text); n.Literal && json.Valid([]byte(literal)) {
			return append(out, literal...)
		}
		return appendString(out, n.Text)
	}
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return append(out, quoted...)
}
