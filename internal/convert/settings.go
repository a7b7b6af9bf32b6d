package convert

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Setting is one of a dataplane's own keys.
type Setting struct {
	Key, Value string
	// Option is set if it is one of the spec's options.
	Option bool
	// Pos is where the spec asks for it.
	Pos cluster.Pos
}

// Settings are a dataplane's keys in the order in which they are written.
type Settings []Setting

// Get returns the key's value, or "".
func (s Settings) Get(key string) string {
	if i := slices.IndexFunc(s, func(have Setting) bool { return have.Key == key }); i >= 0 {
		return s[i].Value
	}
	return ""
}

// Add appends a key.
func (s *Settings) Add(key, value string, at cluster.Pos) {
	*s = append(*s, Setting{Key: key, Value: value, Pos: at})
}

// Switch appends a key that is true or false.
func (s *Settings) Switch(key string, on bool, at cluster.Pos) {
	s.Add(key, strconv.FormatBool(on), at)
}

// AddOptions writes the pods' options last, each in place of the key that it overrules.
// Those that a foreign file only implies are left to the target.
func (s *Settings) AddOptions(pods *cluster.Pods, isSwitch func(key string) bool) {
	for _, key := range slices.Sorted(maps.Keys(pods.Options)) {
		option := pods.Options[key]
		if option.Origin != cluster.Written {
			continue
		}
		// The checker takes yes for true, and the dataplanes don't.
		if on, known := SwitchWord(option.V); known && isSwitch(key) {
			option.V = strconv.FormatBool(on)
		}
		*s = append(slices.DeleteFunc(*s, func(have Setting) bool { return have.Key == key }), Setting{key, option.V, true, option.Pos})
	}
}

// SwitchWord reads the words that an option may use for a switch.
func SwitchWord(word string) (on, known bool) {
	word = strings.ToLower(strings.TrimSpace(word))
	on = slices.Contains([]string{"true", "yes", "on", "1"}, word)
	return on, on || slices.Contains([]string{"false", "no", "off", "0"}, word)
}
