//go:build linux

package cni

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The stand-ins for portmap and firewall. Both work on an interface that any plugin made.

// A portmapConfig is a configuration of the portmap plugin, checked.
type portmapConfig struct {
	previous *types100.Result
	ports    []datapath.Port
	replies  plan.Replies
}

func (s *standIn) portmapConfig() (portmapConfig, error) {
	var d decoder
	lacking := []string{"conditionsV4", "conditionsV6", "externalSetMarkChain"}
	top := s.keys(&d, append([]string{"snat", "masqAll", "markMasqBit", "backend"}, lacking...)...)
	for _, key := range lacking {
		d.unsupported(key, top[key], useReference)
	}
	oneOf(&d, "backend", top["backend"], "iptables", "nftables")
	// It keeps the reference plugin off other programs' marks. We use none.
	if bit := value[int](&d, "markMasqBit", top["markMasqBit"], "a whole number").V; bit < 0 || bit > 31 {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("markMasqBit cannot be %d", bit), "give one from 0 to 31")
	}
	replies := plan.RepliesLocal
	if d.boolean("masqAll", top["masqAll"]).V {
		replies = plan.RepliesAll
	}
	if snat := d.boolean("snat", top["snat"]); snat.IsSet() && !snat.V {
		replies = plan.RepliesNone
	}
	ports := d.ports(d.object("runtimeConfig.", top["runtimeConfig"], []string{"portMappings"}, nil))
	c := portmapConfig{d.chained(top), ports, replies}
	return c, d.err()
}

func (s *standIn) addPortmap(repair bool) (*types100.Result, error) {
	c, err := s.portmapConfig()
	if err != nil {
		return nil, err
	}
	return c.previous, host.MapPorts(s.dirs, s.call(repair), prefixesOf(podIPs(c.previous, s.IfName)), c.ports, c.replies)
}

func (s *standIn) delPortmap() error {
	return told(host.UnmapPorts(s.dirs, attachment(s.CmdArgs), addrsOf(podIPs(s.previous(), s.IfName))))
}

// A firewallConfig is a configuration of the firewall plugin, checked.
type firewallConfig struct {
	previous *types100.Result
	firewall plan.Firewall
	bridge   string
}

func (s *standIn) firewallConfig(hasFirewalld func() (bool, error)) (firewallConfig, error) {
	const adminKey, noFirewalld = "iptablesAdminChainName", `Plumbline cannot edit firewalld's zones: add the subnet to one yourself, and set "backend" to "iptables"`
	var d decoder
	top := s.keys(&d, "backend", adminKey, "firewalldZone", "ingressPolicy")
	d.object("runtimeConfig.", top["runtimeConfig"], nil, nil)
	switch backend := value[string](&d, "backend", top["backend"], "a string").V; backend {
	case "firewalld":
		d.unsupported("backend", top["backend"], noFirewalld)
	case "":
		if running, err := hasFirewalld(); err != nil {
			return firewallConfig{}, err
		} else if running {
			d.add(types.ErrUnsupportedField, `"backend" is left out, which on this node means "firewalld"`, noFirewalld)
		}
	default:
		oneOf(&d, "backend", top["backend"], "iptables")
	}
	d.unsupported("firewalldZone", top["firewalldZone"], noFirewalld)
	firewall := plan.Firewall{
		AdminChain: cmp.Or(value[string](&d, adminKey, top[adminKey], "a chain's name").V, "CNI-ADMIN"),
		Ingress:    oneOf(&d, "ingressPolicy", top["ingressPolicy"], plan.IngressOpen, plan.IngressSameBridge, plan.IngressIsolated),
	}
	builtIn := []string{"INPUT", "FORWARD", "OUTPUT", "ACCEPT", "DROP", "RETURN", "QUEUE"}
	if !isName(firewall.AdminChain, longestChain) || slices.Contains(builtIn, firewall.AdminChain) {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("%s cannot be %.80q", adminKey, firewall.AdminChain), "name a chain of your own, in at most 28 characters")
	}
	result, bridge := d.chained(top), ""
	if len(result.Interfaces) > 0 {
		bridge = result.Interfaces[0].Name
	}
	if firewall.Ingress != plan.IngressOpen && (!isName(bridge, longestLink) || len(result.Interfaces) < 3) {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("ingressPolicy %q needs a bridge", firewall.Ingress), "chain this plugin after bridge")
	}
	return firewallConfig{result, firewall, bridge}, d.err()
}

func (s *standIn) addFirewall(repair bool) (*types100.Result, error) {
	c, err := s.firewallConfig(host.HasFirewalld)
	if err != nil {
		return nil, err
	}
	return c.previous, told(host.OpenFirewall(s.dirs, s.call(repair), prefixesOf(podIPs(c.previous, s.IfName)), c.firewall, c.bridge))
}

func (s *standIn) delFirewall() error {
	return told(host.CloseFirewall(s.dirs, attachment(s.CmdArgs), addrsOf(podIPs(s.previous(), s.IfName))))
}
