//go:build linux

package cni

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/datapath"
)

// previous reads the result of the plugins before us, with our own DNS settings
// laid over it. Every supported version fits the newest's shape, so the versions
// that it claims, which some plugins get wrong, are not looked at.
func (d *decoder) previous(raw, dns json.RawMessage) *types100.Result {
	result := &types100.Result{}
	d.into(result, "prevResult", raw, "the result of the plugin before this one")
	d.into(&result.DNS, "dns", dns, "an object with nameservers, domain, search and options")
	result.CNIVersion = types100.ImplementedSpecVersion
	result.IPs = slices.DeleteFunc(result.IPs, func(ip *types100.IPConfig) bool { return ip == nil })
	result.Routes = slices.DeleteFunc(result.Routes, func(r *types.Route) bool { return r == nil })
	for i, link := range result.Interfaces {
		if link == nil { // the addresses refer to the others by position
			result.Interfaces[i] = &types100.Interface{}
		}
	}
	return result
}

// amend adds our interfaces, addresses and routes to the result. The node's end
// of the veth is listed because the bandwidth plugin looks for it there.
func amend(result *types100.Result, wiring *datapath.Wiring, sandbox string) *types100.Result {
	list := func(link *netlink.LinkAttrs, sandbox string) {
		result.Interfaces = append(result.Interfaces,
			&types100.Interface{Name: link.Name, Mac: link.HardwareAddr.String(), Mtu: link.MTU, Sandbox: sandbox})
	}
	if wiring.Bridge != nil {
		list(wiring.Bridge, "")
	}
	list(wiring.Veth, "")
	list(wiring.Inside, sandbox)
	inside := len(result.Interfaces) - 1
	for _, a := range wiring.Addresses {
		if a.Stack != nil && a.Stack.EgressOnly {
			continue
		}
		gateway := a.Gateway.AsSlice()
		result.IPs = append(result.IPs, &types100.IPConfig{Interface: &inside, Address: *netipx.PrefixIPNet(a.Prefix), Gateway: gateway})
		for _, to := range a.Routes {
			result.Routes = append(result.Routes, &types.Route{Dst: *netipx.PrefixIPNet(to), GW: gateway})
		}
	}
	return result
}

// addressesOf returns the addresses that a result gives to the pod's interface.
func addressesOf(result *types100.Result, name string) []netip.Addr {
	var out []netip.Addr
	for _, ip := range result.IPs {
		if ip.Interface == nil || *ip.Interface < 0 || *ip.Interface >= len(result.Interfaces) {
			continue
		}
		link := result.Interfaces[*ip.Interface]
		if a, ok := netipx.FromStdIP(ip.Address.IP); ok && link.Name == name && link.Sandbox != "" {
			out = append(out, a)
		}
	}
	return out
}
