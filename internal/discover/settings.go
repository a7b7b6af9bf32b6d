package discover

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Found is a value and what told it: a flag, a place in a file, or a source that was asked.
type Found[T any] struct {
	Value  T
	Source string
}

// Known reports whether anything told the value.
func (f Found[T]) Known() bool { return f.Source != "" }

// Or takes the other value if this one is unknown.
func (f *Found[T]) Or(other Found[T]) {
	if !f.Known() {
		*f = other
	}
}

// MarshalJSON writes an unknown value as null.
func (f Found[T]) MarshalJSON() ([]byte, error) {
	out := struct {
		Value  *T     `json:"value"`
		Source string `json:"source"`
	}{Source: "none"}
	if f.Known() {
		out.Value, out.Source = &f.Value, f.Source
	}
	return json.Marshal(out)
}

// Settings are what a kubelet must know of its network.
type Settings struct {
	// IPFamily is the primary one. Each list has that family first.
	IPFamily     Found[cluster.Family] `json:"ipFamily"`
	ServiceCIDRs Found[[]netip.Prefix] `json:"serviceCIDRs"`
	ClusterDNS   Found[[]netip.Addr]   `json:"clusterDNS"`
	NodeIP       Found[[]netip.Addr]   `json:"nodeIP"`
	MaxPods      Found[int]            `json:"maxPods"`
}

// Or fills in what is unknown from the other settings.
func (s *Settings) Or(other Settings) {
	s.IPFamily.Or(other.IPFamily)
	s.ServiceCIDRs.Or(other.ServiceCIDRs)
	s.ClusterDNS.Or(other.ClusterDNS)
	s.NodeIP.Or(other.NodeIP)
	s.MaxPods.Or(other.MaxPods)
}

// A Setting names one of the [Settings], by its JSON key.
type Setting string

// The settings.
const (
	IPFamily     Setting = "ipFamily"
	ServiceCIDRs Setting = "serviceCIDRs"
	ClusterDNS   Setting = "clusterDNS"
	NodeIP       Setting = "nodeIP"
	MaxPods      Setting = "maxPods"
)

// A Row is a setting as text. An unknown one has no source.
type Row struct {
	Setting       Setting
	Value, Source string
}

// Rows lists the settings for people.
func (s *Settings) Rows() []Row {
	return []Row{
		{IPFamily, string(s.IPFamily.Value), s.IPFamily.Source},
		{ServiceCIDRs, Join(s.ServiceCIDRs.Value), s.ServiceCIDRs.Source},
		{ClusterDNS, Join(s.ClusterDNS.Value), s.ClusterDNS.Source},
		{NodeIP, Join(s.NodeIP.Value), s.NodeIP.Source},
		{MaxPods, fmt.Sprint(s.MaxPods.Value), s.MaxPods.Source},
	}
}

// Join lists addresses or ranges as the kubelet's flags take them.
func Join[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}

// ParseAddresses reads the list that [Join] writes, given by source.
func ParseAddresses(text, source string) (Found[[]netip.Addr], error) {
	var found Found[[]netip.Addr]
	if text == "" {
		return found, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		a, err := netip.ParseAddr(strings.TrimSpace(word))
		if err != nil || a.Zone() != "" {
			return Found[[]netip.Addr]{}, fmt.Errorf("%s: %q is not an IP address\n\twrite one like 10.100.0.10, and part several by commas", source, word)
		}
		found = Found[[]netip.Addr]{append(found.Value, a.Unmap()), source}
	}
	return found, nil
}

// FamiliesOf lists the families of the addresses, in order of first appearance.
func FamiliesOf(addrs []netip.Addr) []cluster.Family {
	var families []cluster.Family
	for _, a := range addrs {
		if f := cluster.FamilyOf(a); !slices.Contains(families, f) {
			families = append(families, f)
		}
	}
	return families
}
