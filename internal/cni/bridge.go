//go:build linux

package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const defaultBridge = "cni0"

// A bridgeConfig is a configuration of the bridge plugin, checked.
type bridgeConfig struct {
	host.PlugRequest
	defaultGateway bool
	// pool is nil unless the addresses are host-local's.
	pool *pool
	dns  *types.DNS
}

// isName leaves out what rules would take for a wildcard, and what a shell would act on in a command that we print.
func isName(name string, longest int) bool {
	const first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	return name != "" && len(name) <= longest && strings.Contains(first, name[:1]) && strings.Trim(name, first+".-@") == ""
}

const longestLink, longestChain = 15, 28

func (s *standIn) bridgeConfig(repair bool) (*bridgeConfig, error) {
	var d decoder
	lacking := []string{"vlan", "vlanTrunk", "macspoofchk", "enabledad", "disableContainerInterface"}
	top := s.keys(&d, append([]string{
		"bridge", "isGateway", "isDefaultGateway", "forceAddress", "ipMasq", "ipMasqBackend", "mtu",
		"hairpinMode", "promiscMode", "portIsolation", "preserveDefaultVlan", "ipam", "dns",
	}, lacking...)...)
	for _, key := range lacking {
		d.unsupported(key, top[key], useReference)
	}
	on := func(key string) bool { return d.boolean(key, top[key]).V }
	c := &bridgeConfig{defaultGateway: on("isDefaultGateway")}
	c.Masquerade, c.Plug = on("ipMasq"), datapath.Plug{
		Bridge: cmp.Or(value[string](&d, "bridge", top["bridge"], "a link's name").V, defaultBridge),
		MTU:    value[int](&d, "mtu", top["mtu"], "a whole number").V, Gateway: on("isGateway") || c.defaultGateway,
		Force: on("forceAddress"), Hairpin: on("hairpinMode"), Promiscuous: on("promiscMode"), Isolated: on("portIsolation"),
	}
	on("preserveDefaultVlan") // it means something only with a VLAN
	oneOf(&d, "ipMasqBackend", top["ipMasqBackend"], "iptables", "nftables")
	if !isName(c.Bridge, longestLink) {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("bridge cannot be %.80q", c.Bridge), `use at most 15 letters, digits, "_", "." and "-"`)
	}
	if c.MTU != 0 && (c.MTU < 68 || c.MTU > 65535) {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("mtu cannot be %d", c.MTU), "give one from 68 to 65535")
	}
	if c.Hairpin && c.Promiscuous {
		d.add(types.ErrInvalidNetworkConfig, "hairpinMode and promiscMode are both on", "keep one")
	}
	d.into(&c.dns, "dns", top["dns"], "an object with nameservers, domain, search and options")
	c.MAC = s.mac(&d, top)
	if kind := s.ipam().Type; kind == hostLocal {
		c.pool = s.pool(&d, repair)
		c.Store, c.Reserve = s.store(), c.pool.Request
	} else if kind == "" {
		d.unsupported("ipam", top["ipam"], `give it a "type", such as "host-local"`)
	}
	var err error
	if c.JobHairpin, err = jobHairpin(s.Args); err != nil && !repair {
		return nil, err
	}
	return c, d.err()
}

// mac reads the address that is asked for. Of the three places, the last wins.
func (s *standIn) mac(d *decoder, top object) net.HardwareAddr {
	var args struct{ CNI struct{ MAC string } }
	d.into(&args, "args", top["args"], `an object, with a string for "cni.mac"`)
	// The other two are the IPAM plugin's.
	asked := d.object("runtimeConfig.", top["runtimeConfig"], []string{"mac", "ips", "ipRanges"},
		map[string]string{"portMappings": "declare that capability on the portmap plugin"})
	return d.mac(cmp.Or(value[string](d, "runtimeConfig.mac", asked["mac"], "a MAC address").V, args.CNI.MAC, cmp.Or(argValues(s.Args, "MAC")...)))
}

func (s *standIn) addBridge(repair bool) (*types100.Result, error) {
	c, err := s.bridgeConfig(repair)
	if err != nil {
		return nil, err
	}
	c.Call = s.call(repair)
	result := &types100.Result{CNIVersion: types100.ImplementedSpecVersion}
	c.Route = func(addresses []datapath.Address) []datapath.PodRoute { return c.route(result, addresses) }
	undo := func(err error) error { return err }
	switch other := s.ipam().Type; {
	case c.pool != nil:
		result.Routes, result.DNS = c.pool.routes, c.pool.dns
	case other == "":
	case repair:
		before := s.previous()
		c.take(podIPs(before, s.IfName))
		result.Routes = before.Routes
	default:
		if !host.HasLease(s.dirs, c.Attachment) {
			// The interface comes first, since DHCP asks through it.
			if _, err := host.Plug(s.dirs, c.PlugRequest); err != nil {
				return nil, err
			}
			undo = func(err error) error {
				_ = s.delBridge() // the runtime owes us a DEL too, and the first error is the one to tell
				return err
			}
		}
		given, err := s.askIPAM(other)
		if err != nil {
			return nil, undo(err)
		}
		c.take(given.IPs)
		result.Routes, result.DNS = given.Routes, given.DNS
	}
	wiring, err := host.Plug(s.dirs, c.PlugRequest)
	if err != nil {
		return nil, undo(err)
	}
	if c.dns != nil && !c.dns.IsEmpty() {
		result.DNS = *c.dns
	}
	amend(result, wiring, s.Netns)
	for _, link := range result.Interfaces {
		link.Mtu = 0 // the reference plugin reports none
	}
	return result, nil
}

func (s *standIn) askIPAM(name string) (*types100.Result, error) {
	output, err := s.delegate(name, "ADD")
	if err != nil {
		return nil, err
	}
	var given *types100.Result
	raw, err := create.Create(s.CNIVersion, output)
	if err == nil {
		given, err = types100.NewResultFromResult(raw)
	}
	if err != nil || len(given.IPs) == 0 || slices.Contains(given.IPs, nil) || slices.Contains(given.Routes, nil) {
		return nil, types.NewError(types.ErrDecodingFailure, fmt.Sprintf("plugin %s gave no address: %s", name, excerpt(output)), `check the settings in "ipam"`)
	}
	return given, nil
}

// take gives the pod the addresses of another IPAM plugin.
func (c *bridgeConfig) take(ips []*types100.IPConfig) {
	for _, ip := range ips {
		a := datapath.Address{Prefix: prefixOf(ip.Address), Gateway: addrOf(ip.Gateway)}
		if !a.Gateway.IsValid() && c.Gateway {
			a.Gateway = plan.BlockOf(a.Prefix.Masked()).Gateway
		}
		c.Addresses = append(c.Addresses, a)
	}
}

// route adds to the result the default routes that isDefaultGateway asks for, and returns all that it has.
func (c *bridgeConfig) route(result *types100.Result, addresses []datapath.Address) (routes []datapath.PodRoute) {
	for _, a := range addresses {
		everything := cluster.FamilyOf(a.Prefix.Addr()).Everything()
		if c.defaultGateway && !slices.ContainsFunc(result.Routes, func(r *types.Route) bool { return r.GW != nil && prefixOf(r.Dst) == everything }) {
			result.Routes = append(result.Routes, &types.Route{Dst: *netipx.PrefixIPNet(everything), GW: a.Gateway.AsSlice()})
		}
	}
	for _, r := range result.Routes {
		routes = append(routes, datapath.PodRoute{
			To: prefixOf(r.Dst).Masked(), Via: addrOf(r.GW), Priority: r.Priority, MTU: r.MTU, AdvMSS: r.AdvMSS,
			Table: *cmp.Or(r.Table, new(0)), Scope: *cmp.Or(r.Scope, new(0)),
		})
	}
	return routes
}

func addrOf(ip net.IP) netip.Addr {
	a, _ := netipx.FromStdIP(ip)
	return a
}

func prefixOf(n net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(addrOf(n.IP), bits)
}

// delBridge reads no more of the configuration than it must: it follows ADDs that failed on it.
func (s *standIn) delBridge() error {
	var top struct{ Bridge string }
	_ = json.Unmarshal(s.StdinData, &top)
	addresses := addrsOf(podIPs(s.previous(), s.IfName))
	if s.ipam().Type == hostLocal && len(addresses) == 0 {
		addresses, _ = s.store().Held(s.owner()) // releasing them will report the error
	}
	err := told(host.Unplug(s.dirs, attachment(s.CmdArgs), cmp.Or(top.Bridge, defaultBridge), s.Netns, addresses))
	if errors.Is(err, host.ErrBusy) {
		return err // the pod still has its addresses
	}
	return errors.Join(err, s.tellIPAM("DEL", s.delHostLocal))
}

func (s *standIn) gcBridge() error { return errors.Join(s.collect(), s.tellIPAM("GC", s.gcHostLocal)) }

func (s *standIn) bridgeStatus() error {
	if _, err := s.bridgeConfig(false); err != nil {
		return err
	}
	return s.tellIPAM("STATUS", s.hostLocalStatus)
}

// tellIPAM passes a verb that has no result on to the network's IPAM plugin.
func (s *standIn) tellIPAM(verb string, own func() error) error {
	switch name := s.ipam().Type; name {
	case "":
		return nil
	case hostLocal:
		return own()
	default:
		_, err := s.delegate(name, verb)
		return err
	}
}
