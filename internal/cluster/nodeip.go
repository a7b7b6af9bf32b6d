package cluster

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A NodeIP picks the address for the kubelet and for tunnels. At most one
// field is set; the zero value is "primary", the address in the pool's subnet.
type NodeIP struct {
	Unpinned  bool // whatever holds the default route
	Interface string
	Range     netip.Prefix
}

// UnmarshalText reads "primary", "unpinned", an interface's name or a CIDR.
func (n *NodeIP) UnmarshalText(text []byte) (err error) {
	*n = NodeIP{}
	word := strings.TrimSpace(string(text))
	_, notAddr := netip.ParseAddr(word)
	switch {
	case word == "":
		return errors.New("the node IP is empty: use primary, unpinned, an interface's name or a CIDR")
	case strings.EqualFold(word, "primary"):
	case strings.EqualFold(word, "unpinned"):
		n.Unpinned = true
	case strings.Contains(word, "/") || notAddr == nil:
		n.Range, err = prefixes.Parse(word)
	default:
		n.Interface = word
	}
	return err
}

func (n NodeIP) String() string {
	switch {
	case n.Unpinned:
		return "unpinned"
	case n.Interface != "":
		return n.Interface
	case n.Range.IsValid():
		return n.Range.String()
	default:
		return "primary"
	}
}
