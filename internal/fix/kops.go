package fix

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A patch changes the model, and only the manifest changes a kOps cluster. So a
// summary says what to write there, in the manifest's own version: kOps passes
// over the other version's keys in silence.

const (
	kopsCilium = "spec.networking.cilium"
	kopsCalico = "spec.networking.calico"

	kopsENIVersion = "with ipam: eni, masquerade can be off only in kOps 1.36 or later"
)

// inKops adds to the summary, if the cluster comes from a kOps manifest.
func (p *proposal) inKops(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); p.kops != "" && !slices.Contains(p.manifest, text) {
		p.manifest = append(p.manifest, text)
	}
}

func (p *proposal) kopsLacks(what string) { p.inKops("the manifest has no field for %s", what) }

func (s *site) kopsName(v1alpha2, v1alpha3 string) string {
	if s.kops == "v1alpha2" {
		return v1alpha2
	}
	return v1alpha3
}

func (s *site) kopsSubnets() string { return s.kopsName("spec.subnets", "spec.networking.subnets") }

func (p *proposal) kopsVariable(name string, value any) {
	p.inKops("set %s to %q in spec.networking.%s.env", name, fmt.Sprint(value), p.kopsName("amazonvpc", "amazonVPC"))
}

func (p *proposal) kopsExtraConfig(key string, value any) {
	p.inKops("set %s: %q in %s.extraConfig, which needs kOps 1.36 or later", key, fmt.Sprint(value), kopsCilium)
}

// kopsOption names the field behind a dataplane's own key.
func (p *proposal) kopsOption(key string, value any) {
	switch {
	case key == bpfMasquerade:
		p.inKops("set enableBPFMasquerade: %v in %s", value, kopsCilium)
	case key == nodePort:
		p.inKops("set enableNodePort: true in %s, and spec.kubeProxy.enabled: false", kopsCilium)
	case key == "cni-exclusive":
		p.inKops("set cniExclusive: %v in %s", value, kopsCilium)
	case key == strings.ToUpper(key):
		p.kopsVariable(key, value)
	default:
		p.kopsExtraConfig(key, value)
	}
}

func (p *proposal) kopsPrefixes(pods *cluster.Pods) {
	if pods.Dataplane.V == cluster.AmazonVPC {
		p.kopsOption(prefixVariable, true)
	} else {
		p.kopsOption(prefixKey, true)
	}
}

func (p *proposal) kopsMTU(pods *cluster.Pods, mtu int) {
	if pods.Dataplane.V == cluster.Calico {
		p.inKops("set mtu: %d in %s", mtu, kopsCalico)
	}
}

func (p *proposal) kopsMasquerade(pods *cluster.Pods, f cluster.Family, on bool) {
	_, overruled := pods.Options[masqueradeKey(f)]
	field := p.kopsName(fmt.Sprintf("disableMasquerade: %t", !on), fmt.Sprintf("masquerade: %t", on))
	switch {
	case pods.Dataplane.V == cluster.AmazonVPC && f == cluster.IPv4:
		p.kopsVariable(externalSNAT, !on)
	case pods.Dataplane.V != cluster.Cilium:
		p.kopsLacks("this provider's masquerade")
	case f == cluster.IPv6:
		p.kopsExtraConfig(masqueradeKey(f), on)
	case on:
		p.inKops("set %s in %s", field, kopsCilium)
	default:
		p.inKops("set %s and enableBPFMasquerade: false in %s; %s", field, kopsCilium, kopsENIVersion)
		if pods.Options[masqAgent].IsSet() {
			p.kopsExtraConfig(masqAgent, false)
		}
	}
	if overruled {
		p.kopsExtraConfig(masqueradeKey(f), on)
	}
}

func (p *proposal) kopsExcept(pods *cluster.Pods, ranges []netip.Prefix) {
	if pods.Dataplane.V == cluster.AmazonVPC {
		p.kopsVariable(excludeSNAT, commaList(extend(pods.Masquerade.Except.Values(), ranges)))
	} else {
		p.kopsLacks("sparing one more range")
	}
}

func (p *proposal) kopsSourceCheck(pods *cluster.Pods) {
	if pods.Dataplane.V == cluster.Calico {
		p.inKops("set awsSrcDstCheck: Disable in %s", kopsCalico)
	} else {
		p.kopsLacks("the source/destination check")
	}
}

func (p *proposal) kopsTunnel(pods *cluster.Pods) {
	switch pods.Dataplane.V {
	case cluster.Cilium:
		p.inKops("set tunnel: %s in %s", pods.Tunnel.V, kopsCilium)
	case cluster.Calico:
		p.inKops("set %sMode: Always in %s", pods.Tunnel.V, kopsCalico)
	default:
		p.kopsLacks("this provider's tunnel")
	}
}
