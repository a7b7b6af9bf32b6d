package eks

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/convert"
)

const (
	configGroup = "node.eks.aws"
	configKind  = "NodeConfig"
)

// A NodeConfig is what Plumbline tells nodeadm. What is zero is left out.
type NodeConfig struct {
	Name, Endpoint string
	CA             string // in base64
	// CIDR is the service range, from which nodeadm takes the node's family.
	CIDR    netip.Prefix
	Outpost bool
	ID      string

	ClusterDNS   []netip.Addr
	MaxPods      int
	KubeletFlags []string
	// Containerd is TOML, which nodeadm merges over its own.
	Containerd string
	// LocalStorage is RAID0, RAID10 or Mount.
	LocalStorage string
}

// YAML encodes the document.
func (n NodeConfig) YAML() ([]byte, error) {
	var doc convert.Map
	spec := doc.Set("apiVersion", configGroup+"/v1alpha1").Set("kind", configKind).At("spec")
	put(spec, n.Name != "", n.Name, "cluster", "name")
	put(spec, n.Endpoint != "", n.Endpoint, "cluster", "apiServerEndpoint")
	put(spec, n.CA != "", n.CA, "cluster", "certificateAuthority")
	put(spec, n.CIDR.IsValid(), n.CIDR.String(), "cluster", "cidr")
	put(spec, n.Outpost, true, "cluster", "enableOutpost")
	put(spec, n.ID != "", n.ID, "cluster", "id")
	var dns []string
	for _, a := range n.ClusterDNS {
		dns = append(dns, a.String())
	}
	put(spec, len(dns) > 0, dns, "kubelet", "config", "clusterDNS")
	put(spec, n.MaxPods > 0, n.MaxPods, "kubelet", "config", "maxPods")
	put(spec, len(n.KubeletFlags) > 0, n.KubeletFlags, "kubelet", "flags")
	put(spec, n.Containerd != "", n.Containerd, "containerd", "config")
	put(spec, n.LocalStorage != "", n.LocalStorage, "instance", "localStorage", "strategy")
	return convert.YAML(&doc)
}

func put[T any](m *convert.Map, given bool, value T, path ...string) {
	if last := len(path) - 1; given {
		m.At(path[:last]...).Set(path[last], value)
	}
}
