package kops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// A keyTree names the keys that bear on the network, and what lies beneath each.
// "a|b" is a in v1alpha2 and b in v1alpha3, and "a!b" the same with the meaning inverted.
type keyTree map[string]keyTree

func leaves(keys ...string) keyTree {
	tree := keyTree{}
	for _, key := range keys {
		tree[key] = nil
	}
	return tree
}

func (t keyTree) with(more keyTree) keyTree {
	maps.Copy(t, more)
	return t
}

func kubeletKeys() keyTree { return leaves("maxPods", "clusterDNS") }

func clusterKeys() keyTree {
	spec := leaves("cloudProvider", "isolateMasters|networking.isolateControlPlane", "DisableSubnetTags!networking.tagSubnets",
		"cloudConfig.nodeIPFamilies|cloudProvider.aws.nodeIPFamilies")
	for _, moved := range []string{
		"networkID", "networkCIDR", "additionalNetworkCIDRs", "topology", "egressProxy", "nonMasqueradeCIDR", "podCIDR", "serviceClusterIPRange",
	} {
		spec[moved+"|networking."+moved] = nil
	}
	return keyTree{"spec": spec.with(keyTree{
		"subnets|networking.subnets":        leaves("cidr", "ipv6CIDR", "id", "type", "zone", "egress", "additionalRoutes"),
		"kubelet":                           kubeletKeys(),
		"masterKubelet|controlPlaneKubelet": kubeletKeys(),
		"kubeControllerManager":             leaves("clusterCIDR", "nodeCIDRMaskSize"),
		"kubeDNS":                           {"serverIP": nil, "nodeLocalDNS": leaves("enabled", "localIP")},
		"networking": leaves("kubenet", "kopeio", "gce|gcp", "kuberouter|kubeRouter").with(keyTree{
			"cilium": leaves("disableMasquerade!masquerade", "IPTablesRulesNoinstall!installIptablesRules", "ipam", "tunnel", "enableBPFMasquerade",
				"enableNodePort", "cniExclusive", "chainingMode", "extraConfig", "autoDirectNodeRoutes", "enableEncryption"),
			"amazonvpc|amazonVPC": leaves("env", "imageName|image", "initImageName|initImage"),
			"calico":              leaves("mtu", "awsSrcDstCheck", "encapsulationMode", "ipipMode", "vxlanMode", "wireguardEnabled"),
			"flannel":             leaves("backend"),
			"kindnet":             {"networkPolicies": nil, "masquerade": leaves("enabled", "nonMasqueradeCIDRs")},
			"cni":                 leaves("usesSecondaryIP"),
		}),
	})}
}

func groupKeys() keyTree {
	return keyTree{"spec": leaves("role", "subnets", "machineType", "minSize", "maxSize", "associatePublicIp|associatePublicIP").with(keyTree{
		"kubelet": kubeletKeys(), "instanceMetadata": leaves("httpPutResponseHopLimit"),
	})}
}

// ignore tells of a key that kOps drops without a word.
func (m *manifest) ignore(pos cluster.Pos, format string, args ...any) {
	m.out.Remarks = append(m.out.Remarks, cluster.Remark{Kind: cluster.KeyIgnored, Pos: pos, Message: fmt.Sprintf(format, args...)})
}

// auditSpelling finds the other version's keys and near misses, which kOps's decoder is not strict about.
func (m *manifest) auditSpelling(r resource, tree keyTree) {
	// What has the wrong shape is told where it is read.
	a := audit{m, r.version, map[cluster.Pos]bool{}}
	a.mapping(field.Root(r.Node, new(cluster.Problems)), tree)
}

type audit struct {
	manifest *manifest
	version  string
	told     map[cluster.Pos]bool
}

func (a audit) mapping(f field.Field, tree keyTree) {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		names := strings.FieldsFunc(key, func(r rune) bool { return r == '|' || r == '!' })
		if a.version == v1alpha3 {
			slices.Reverse(names)
		}
		own := f.Get(names[0])
		if stray := f.Get(names[len(names)-1]); len(names) > 1 && stray.Given() {
			instead := own.Path
			if on := stray.Bool(); on.IsSet() && strings.Contains(key, "!") {
				instead = fmt.Sprintf("%s: %t", own.Path, !on.V)
			}
			a.tell(stray.Pos, names[1], instead)
		}
		parent, last := f, names[0]
		if i := strings.LastIndex(last, "."); i >= 0 {
			parent, last = f.Get(last[:i]), last[i+1:]
		}
		for _, entry := range parent.Entries() {
			if entry.Key != last && misspells(entry.Key, last) {
				a.tell(entry.Pos, entry.Key, own.Path)
			}
		}
		for _, item := range own.Items() {
			if own.Node.Kind != document.List {
				item = own
			}
			a.mapping(item, tree[key])
		}
	}
}

func (a audit) tell(pos cluster.Pos, key, instead string) {
	if !a.told[pos] {
		a.told[pos] = true
		a.manifest.ignore(pos, "%s has no effect: kOps drops it from a %s file; write %s", document.Quote(key), a.version, instead)
	}
}

// misspells is strict, because the manifest is full of keys that are not read here.
func misspells(written, key string) bool {
	const distinctive, slips = 14, 2
	return strings.EqualFold(written, key) ||
		len(key) >= distinctive && len(written) <= len(key)+slips && levenshtein.ComputeDistance(written, key) <= slips
}
