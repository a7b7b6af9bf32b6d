//go:build linux

package cni

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// A decoder reads JSON values, and gathers what is wrong with them. A nil value is one that was left out.
type decoder struct{ problems }

// An object is a JSON object without its nulls.
type object map[string]json.RawMessage

// excerpt keeps a quoted value short.
func excerpt(raw json.RawMessage) string {
	const longest = 80
	text := strings.Join(strings.Fields(string(raw)), " ")
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + "…"
	}
	return text
}

// into reports whether there was a value, and it was of the type that want describes.
func (d *decoder) into(dst any, key string, raw json.RawMessage, want string) bool {
	if raw == nil {
		return false
	}
	if err := json.Unmarshal(raw, dst); err != nil {
		d.add(types.ErrDecodingFailure, fmt.Sprintf("%s cannot be %s", key, excerpt(raw)), "write "+want)
		return false
	}
	return true
}

// invalid records an error of the form "what is wrong: the remedy".
func (d *decoder) invalid(key string, err error) {
	message, remedy, _ := strings.Cut(err.Error(), ": ")
	d.add(types.ErrInvalidNetworkConfig, key+": "+message, remedy)
}

// object reads keys in any letter case, as other plugins do, and returns them as they are known.
func (d *decoder) object(prefix string, raw json.RawMessage, known []string, hints map[string]string) object {
	var written object
	d.into(&written, strings.TrimSuffix(prefix, "."), raw, "an object")
	out := object{}
	for _, key := range sortedKeys(written) {
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, key) })
		switch {
		case string(written[key]) == "null", strings.HasPrefix(key, "cni.dev/"):
		case i >= 0:
			out[known[i]] = written[key]
		case key == "ipam" && excerpt(written[key]) == "{}": // what Go's types write for none
		default:
			hint, ok := hints[key]
			if !ok {
				hint = spelling.Hint(key, known)
			}
			d.add(types.ErrUnsupportedField, fmt.Sprintf("unsupported key %q: %s", prefix+key, excerpt(written[key])), hint)
		}
	}
	return out
}

func value[T any](d *decoder, key string, raw json.RawMessage, want string) cluster.Value[T] {
	var v T
	if !d.into(&v, key, raw, want) {
		return cluster.Value[T]{}
	}
	return cluster.At(v, cluster.Pos{})
}

func (d *decoder) boolean(key string, raw json.RawMessage) cluster.Value[bool] {
	return value[bool](d, key, raw, "true or false")
}

// ranges reads a list of CIDRs, or a lone one.
func (d *decoder) ranges(key string, raw json.RawMessage) cluster.List[netip.Prefix] {
	if strings.HasPrefix(string(raw), `"`) {
		raw = slices.Concat([]byte("["), raw, []byte("]"))
	}
	texts := value[[]string](d, key, raw, `a list of CIDRs, such as ["10.0.0.0/16"]`)
	var ranges []netip.Prefix
	for _, text := range texts.V {
		if p, err := prefixes.Parse(text); err != nil {
			d.invalid(key, err)
		} else {
			ranges = append(ranges, p)
		}
	}
	return cluster.ListOf(texts.Source, ranges...)
}
