//go:build linux

package cni

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const hostLocal = "host-local"

// An ipamHead is as much of "ipam" as finds an attachment's addresses.
type ipamHead struct{ Type, DataDir string }

func (s *standIn) ipam() ipamHead {
	var top struct{ IPAM ipamHead }
	_ = json.Unmarshal(s.StdinData, &top) // a field of the wrong type stays empty
	return top.IPAM
}

func (s *standIn) store() hostlocal.Store {
	dir := filepath.Join(cmp.Or(s.ipam().DataDir, hostlocal.DefaultDir), s.Name)
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute // other processes will release by it
	}
	return hostlocal.Store{Dir: dir}
}

func (s *standIn) owner() hostlocal.Owner {
	return hostlocal.Owner{Container: s.ContainerID, Interface: s.IfName}
}

// A pool is a configuration of host-local, checked.
type pool struct {
	hostlocal.Request
	routes []*types.Route
	dns    types.DNS
}

var rangeKeys = []string{"subnet", "rangeStart", "rangeEnd", "gateway"}

// pool reads what is host-local's. The other keys are those of the plugin that called it.
func (s *standIn) pool(d *decoder, repair bool) *pool {
	var top struct {
		IPAM          json.RawMessage
		RuntimeConfig struct{ IPs, IPRanges json.RawMessage }
		Args          struct{ CNI struct{ IPs json.RawMessage } }
	}
	d.into(&top, "the configuration", s.StdinData, `objects for "runtimeConfig", "args" and "args.cni"`)
	const in = "ipam."
	before := len(d.problems)
	keys := d.object(in, top.IPAM, append([]string{"type", "name", "ranges", "routes", "dataDir", "resolvConf"}, rangeKeys...), nil)
	value[string](d, in+"dataDir", keys["dataDir"], "a path")

	p := &pool{routes: d.routes(in+"routes", keys["routes"]), dns: d.resolvConf(in+"resolvConf", keys["resolvConf"])}
	p.Owner, p.Sets = s.owner(), d.rangeSets("runtimeConfig.ipRanges", top.RuntimeConfig.IPRanges)
	if slices.ContainsFunc(rangeKeys, func(key string) bool { return keys[key] != nil }) {
		p.Sets = append(p.Sets, hostlocal.Set{d.addressRange(in, keys)})
	}
	p.Sets = append(p.Sets, d.rangeSets(in+"ranges", keys["ranges"])...)
	if len(d.problems) == before {
		if len(p.Sets) == 0 {
			d.add(types.ErrInvalidNetworkConfig, "ipam has no ranges", `set "ranges", for example to [[{"subnet": "10.88.0.0/16"}]]`)
		} else if err := hostlocal.Check(p.Sets); err != nil {
			d.invalid(in+"ranges", err)
		}
	}

	const list = "a list of addresses"
	for _, text := range slices.Concat(argValues(s.Args, "IP"),
		value[[]string](d, "args.cni.ips", top.Args.CNI.IPs, list).V, value[[]string](d, "runtimeConfig.ips", top.RuntimeConfig.IPs, list).V) {
		if text != "" {
			bare, _, _ := strings.Cut(text, "/") // the range decides the length
			p.Asked = append(p.Asked, d.address("ips", bare))
		}
	}
	if has := addrsOf(podIPs(s.previous(), s.IfName)); repair && len(has) > 0 {
		// A running pod keeps its addresses, and gets no others.
		p.Asked = has
		for i, set := range p.Sets {
			if !slices.ContainsFunc(has, set.Gives) {
				p.Sets[i] = nil
			}
		}
	}
	return p
}

func (d *decoder) rangeSets(key string, raw json.RawMessage) (sets []hostlocal.Set) {
	for i, list := range value[[][]json.RawMessage](d, key, raw, `lists of ranges, such as [[{"subnet": "10.88.0.0/16"}]]`).V {
		var set hostlocal.Set
		for j, one := range list {
			in := fmt.Sprintf("%s[%d][%d].", key, i, j)
			set = append(set, d.addressRange(in, d.object(in, one, rangeKeys, nil)))
		}
		sets = append(sets, set)
	}
	return sets
}

func (d *decoder) addressRange(in string, keys object) (r hostlocal.Range) {
	before := len(d.problems)
	address := func(key string) netip.Addr {
		if text := value[string](d, in+key, keys[key], "an address").V; text != "" {
			return d.address(in+key, text)
		}
		return netip.Addr{}
	}
	r.Start, r.End, r.Gateway = address("rangeStart"), address("rangeEnd"), address("gateway")
	var err error
	if subnet := value[string](d, in+"subnet", keys["subnet"], "a CIDR"); subnet.IsSet() {
		if r.Subnet, err = prefixes.Parse(subnet.V); err != nil {
			d.invalid(in+"subnet", err)
		}
	}
	if len(d.problems) == before {
		if err := r.Complete(); err != nil {
			d.invalid(strings.TrimSuffix(in, "."), err)
		}
	}
	return r
}

func (d *decoder) address(key, text string) netip.Addr {
	a, err := netip.ParseAddr(text)
	if err != nil || a.Zone() != "" {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("%s: %.80q is not an address", key, text), "write one like 10.0.0.7")
	}
	return a.Unmap()
}

func (d *decoder) routes(key string, raw json.RawMessage) (routes []*types.Route) {
	const want = `such as {"dst": "0.0.0.0/0"}`
	for i, one := range value[[]json.RawMessage](d, key, raw, "a list of routes, "+want).V {
		at, route := fmt.Sprintf("%s[%d]", key, i), &types.Route{}
		if d.object(at+".", one, []string{"dst", "gw", "mtu", "advmss", "priority", "table", "scope"}, nil)["dst"] == nil {
			d.add(types.ErrInvalidNetworkConfig, at+` has no "dst"`, "write a route, "+want)
		} else if d.into(route, at, one, "a route, "+want) {
			routes = append(routes, route)
		}
	}
	return routes
}

func (d *decoder) resolvConf(key string, raw json.RawMessage) (dns types.DNS) {
	path := value[string](d, key, raw, "a path").V
	if path == "" {
		return dns
	}
	const largest = 1 << 20
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() && path != os.DevNull || info.Size() > largest) {
		d.add(types.ErrIOFailure, fmt.Sprintf("%s: %q is not a file of at most 1 MB", key, path), "name one such as /etc/resolv.conf")
		return dns
	}
	data, err := os.ReadFile(path)
	if err != nil {
		d.add(types.ErrIOFailure, fmt.Sprintf("%s: %v", key, err), "name a file that exists, or remove the key")
	}
	for line := range strings.Lines(string(data)) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			dns.Nameservers = append(dns.Nameservers, words[1])
		case "domain":
			dns.Domain = words[1]
		case "search":
			dns.Search = append(dns.Search, words[1:]...)
		case "options":
			dns.Options = append(dns.Options, words[1:]...)
		}
	}
	return dns
}

func (s *standIn) addHostLocal(repair bool) (*types100.Result, error) {
	var d decoder
	p := s.pool(&d, repair)
	if err := d.err(); err != nil {
		return nil, err
	}
	grants, err := s.store().Reserve(p.Request)
	result := &types100.Result{CNIVersion: types100.ImplementedSpecVersion, Routes: p.routes, DNS: p.dns}
	for _, g := range grants {
		result.IPs = append(result.IPs, &types100.IPConfig{Address: *netipx.PrefixIPNet(g.Address), Gateway: g.Gateway.AsSlice()})
	}
	return result, err
}

func (s *standIn) delHostLocal() error { return s.store().Release(s.owner()) }

func (s *standIn) gcHostLocal() error {
	valid, err := validAttachments(s.StdinData)
	if err != nil {
		return err
	}
	var owners []hostlocal.Owner
	for a := range valid {
		owners = append(owners, hostlocal.Owner{Container: a.ContainerID, Interface: a.IfName})
	}
	return s.store().Collect(owners)
}

func (s *standIn) hostLocalStatus() error {
	var d decoder
	p := s.pool(&d, false)
	if err := d.err(); err != nil {
		return err
	}
	return unavailable(s.store().CanReserve(p.Request))
}
