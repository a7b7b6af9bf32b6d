// Package kubelet knows the two files by which a kubelet takes our settings: a
// drop-in for its configuration, and the environment file that holds its flags.
// The node IP needs the second, as the kubelet ignores it in the first.
package kubelet

import (
	"encoding/json"
	"net/netip"
	"strings"
)

// DropInName is our file in the kubelet's --config-dir. Later names win, and only .conf files are read.
const DropInName = "50-plumbline.conf"

// A DropIn is our part of the kubelet's configuration. What is zero is left as it was.
type DropIn struct {
	ClusterDNS []netip.Addr `json:"clusterDNS,omitempty"`
	MaxPods    int          `json:"maxPods,omitempty"`
}

// Encode returns the file's content.
func (d DropIn) Encode() ([]byte, error) {
	data, err := json.MarshalIndent(struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		DropIn
	}{"kubelet.config.k8s.io/v1beta1", "KubeletConfiguration", d}, "", "  ")
	return append(data, '\n'), err
}

// DecodeDropIn reads what Encode wrote. Anything else sets nothing.
func DecodeDropIn(data []byte) DropIn {
	var d DropIn
	if json.Unmarshal(data, &d) != nil {
		return DropIn{}
	}
	return d
}

// Flag returns the value of a flag such as "--node-ip" in a command line. The last one counts.
func Flag(line, name string) (value string, found bool) {
	words := strings.Fields(strings.NewReplacer(`"`, "", "'", "", "\\\n", " ").Replace(line))
	for i, word := range words {
		// The kubelet takes underscores for hyphens.
		switch key, rest, joined := strings.Cut(word, "="); {
		case strings.ReplaceAll(key, "_", "-") != name:
		case joined:
			value, found = rest, true
		case i+1 < len(words):
			value, found = words[i+1], true
		}
	}
	return value, found
}
