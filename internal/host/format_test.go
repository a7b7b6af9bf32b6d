//go:build linux

package host

import (
	"cmp"
	"encoding"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/ipam"
)

var update = flag.Bool("update", false, "add new keys to "+keysFile)

const keysFile = "testdata/stored-keys.txt"

// keysOf lists the paths of a type's JSON values, each with its kind.
func keysOf(path string, t reflect.Type) (keys []string) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return keysOf(path, t.Elem())
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		return keysOf(path+"[]", t.Elem())
	case kind != reflect.Struct:
		return []string{path + " " + strings.TrimRight(kind.String(), "0123456789")}
	}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && name == "":
			keys = append(keys, keysOf(path, field.Type)...)
		case field.IsExported() && name != "-":
			keys = append(keys, keysOf(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return keys
}

// JSON passes over a key that it no longer knows, and a frozen node shows only the keys that it uses.
func TestNoStoredKeyIsDroppedOrRetyped(t *testing.T) {
	keys := slices.Concat(
		keysOf("plan", reflect.TypeFor[storedPlan]()), keysOf("members", reflect.TypeFor[membersChange]()),
		keysOf("applied", reflect.TypeFor[record]()), keysOf("installation", reflect.TypeFor[Installation]()),
		keysOf("lease", reflect.TypeFor[ipam.Lease]()), keysOf("pool", reflect.TypeFor[ipam.Pool]()))
	// Those are plans again.
	keys = slices.DeleteFunc(keys, func(key string) bool {
		return strings.HasPrefix(key, "applied.standalone[].") && key != "applied.standalone[].network.name string"
	})
	text, err := os.ReadFile(keysFile)
	must(t, err)
	stored := slices.Collect(strings.Lines(string(text)))
	for _, line := range stored {
		if key := strings.TrimSpace(line); !slices.Contains(keys, key) {
			t.Errorf("nodes have stored %q, which is no longer read: keep it, or raise the format and migrate it", key)
		}
	}
	for _, key := range keys {
		if !slices.Contains(stored, key+"\n") {
			if stored = append(stored, key+"\n"); !*update {
				t.Errorf("%q is new: if an older release may pass over it, run this test with -update", key)
			}
		}
	}
	if *update {
		must(t, os.WriteFile(keysFile, []byte(strings.Join(slices.Sorted(slices.Values(stored)), "")), 0o644))
	}
}
