//go:build linux

package cni

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// selection reads the addresses that are asked for this one interface. Each is taken
// from the first place that has it: the capability, args.cni, and CNI_ARGS.
func (d *decoder) selection(top, asked object, cniArgs string) (addresses []netip.Addr, mac net.HardwareAddr) {
	var args struct {
		CNI struct {
			IPs []string
			MAC string
		}
	}
	d.into(&args, "args", top["args"], `an object, with a list of addresses for "cni.ips" and a string for "cni.mac"`)
	// Multus passes an annotation's choices here even to a network that declares no capability. On Nomad, a job's author writes these.
	if argValues(cniArgs, "K8S_POD_NAME") == nil || strings.Contains(cniArgs, "NOMAD_") {
		cniArgs = ""
	}
	texts := value[[]string](d, "runtimeConfig.ips", asked["ips"], "a list of addresses").V
	if len(texts) == 0 {
		texts = args.CNI.IPs
	}
	if list := cmp.Or(argValues(cniArgs, "IP")...); len(texts) == 0 && list != "" {
		texts = strings.Split(list, ",")
	}
	text := value[string](d, "runtimeConfig.mac", asked["mac"], "a MAC address").V
	return d.addresses(texts), d.mac(cmp.Or(text, args.CNI.MAC, cmp.Or(argValues(cniArgs, "MAC")...)))
}

func (d *decoder) addresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		a, err := netip.ParseAddr(text)
		if p, errPrefix := netip.ParsePrefix(text); errPrefix == nil {
			a, err = p.Addr(), nil // the network decides the length
		}
		switch a = a.Unmap(); {
		case err != nil || a.Zone() != "":
			d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("ips: %.80q is not an address", text), "write one like 10.0.0.7 or 10.0.0.7/24")
		case cluster.FamilyOf(a).Addr(addresses).IsValid():
			d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("ips: %s is a second %s address", a, cluster.FamilyOf(a).Title()),
				"ask for at most one per family")
		default:
			addresses = append(addresses, a)
		}
	}
	return addresses
}

// mac reads an address that an interface can have, or none.
func (d *decoder) mac(text string) net.HardwareAddr {
	if text == "" {
		return nil
	}
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 || [6]byte(mac) == [6]byte{} {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("mac %.80q is not a unicast MAC address", text), "write one like 02:00:00:00:00:07")
	}
	return mac
}
