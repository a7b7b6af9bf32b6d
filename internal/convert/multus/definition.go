package multus

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/netconf"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A definition is the reader of one NetworkAttachmentDefinition.
type definition struct{ *cluster.FurtherNetwork }

// Network reads a NetworkAttachmentDefinition. One without a config stands for a file on the nodes, of which nothing is known.
func Network(object field.Field, name cluster.Value[string]) *cluster.FurtherNetwork {
	n := definition{&cluster.FurtherNetwork{Pos: name.Pos, Name: name.V, Namespace: cmp.Or(object.Get("metadata.namespace").Word().V, "default")}}
	config := object.Get("spec.config")
	if !config.Given() || !isText(config, &n.Faults) {
		return n.FurtherNetwork
	}
	var head struct {
		CNIVersion, Name, Type string
		Plugins                []struct{ Type string }
	}
	root, err := decode(config, &head)
	if err != nil {
		n.Faults.Addf(config.Pos, "write a CNI configuration, without comments or trailing commas", "spec.config: %v", err)
		return n.FurtherNetwork
	}
	n.CNIName = cmp.Or(head.Name, name.V)
	top := field.Root(root, &n.Faults)
	plugins := []field.Field{top}
	if head.Type == "" && len(head.Plugins) > 0 {
		plugins = top.AnyCase("plugins").Items()
	}
	for _, p := range plugins {
		switch p.AnyCase("type").Text() {
		case "":
			n.Faults.Addf(p.Pos, `give it a "type", or list the plugins under "plugins"`, "a CNI plugin has no type")
		case netconf.PluginName:
			n.ours(p, top.AnyCase("cniVersion"))
		case "sbr", "vrf": // they move the routes out of the main table
			n.Routes = nil
		default:
			n.other(p)
		}
	}
	return n.FurtherNetwork
}

func (n definition) ours(p, version field.Field) {
	if spoken := netconf.Versions(); !slices.Contains(spoken, version.Text()) {
		n.Faults.Addf(version.Pos, `set "cniVersion" to one of `+strings.Join(spoken, ", "),
			"%s does not speak CNI version %s", netconf.PluginName, document.Quote(version.Text()))
	}
	pods, faults := conflist.Entry(p.Node)
	n.Faults, n.Ours = append(n.Faults, faults...), pods.CIDRs.IsSet()
	asked := p.AnyCase("defaultRoute").Bool()
	for _, r := range pods.CIDRs.Items {
		n.Ranges = append(n.Ranges, cluster.FurtherRange{Value: r, Pool: []netip.Prefix{r.V}})
		if asked.V {
			n.Routes = append(n.Routes, field.Following(asked.Source, cluster.FamilyOf(r.V.Addr()).Everything()))
		}
	}
}

// other reads what the reference plugins and whereabouts have in common with most others.
func (n definition) other(p field.Field) {
	if link := p.AnyCase("master").Or(p.AnyCase("bridge"), p.AnyCase("device")).Text(); link != "" {
		n.Segment = fmt.Sprint(link, " ", p.AnyCase("vlanId").Or(p.AnyCase("vlan")).Text())
	}
	ipam := p.AnyCase("ipam")
	switch ipam.AnyCase("type").Text() {
	case "host-local":
		n.pool(ipam, ipam.AnyCase("subnet").Prefix(), "rangeStart", "rangeEnd")
		for _, set := range ipam.AnyCase("ranges").Items() {
			for _, r := range set.Items() {
				n.pool(r, r.AnyCase("subnet").Prefix(), "rangeStart", "rangeEnd")
			}
		}
	case "whereabouts":
		n.Shared = true
		for _, r := range append(ipam.AnyCase("ipRanges").Items(), ipam) {
			n.whereabouts(r)
		}
	case "static":
		for _, item := range ipam.AnyCase("addresses").Items() {
			if a := field.Read(item.AnyCase("address"), lenient); a.IsSet() {
				n.Ranges = append(n.Ranges, cluster.FurtherRange{Value: field.Following(a.Source, a.V.Masked()), Pool: []netip.Prefix{prefixes.Single(a.V.Addr())}})
			}
		}
	}
	for _, route := range ipam.AnyCase("routes").Items() {
		if to := field.Read(route.AnyCase("dst"), lenient); to.IsSet() && !route.AnyCase("table").Given() {
			n.Routes = append(n.Routes, field.Following(to.Source, to.V.Masked()))
		}
	}
	if gateway := p.AnyCase("isDefaultGateway").Bool(); gateway.V {
		n.Routes = append(n.Routes, field.Following(gateway.Source, cluster.IPv4.Everything()))
	}
}

// whereabouts reads a range, which may be written FIRST-LAST/LENGTH, and whose address is the first to be handed out.
func (n definition) whereabouts(r field.Field) {
	written, first, last := r.AnyCase("range"), netip.Addr{}, netip.Addr{}
	subnet := field.Read(written, func(node *document.Node) (netip.Prefix, error) {
		from, rest, bounded := strings.Cut(node.Text, "-")
		p, err := netip.ParsePrefix(cmp.Or(rest, from))
		if first = p.Addr(); bounded && err == nil {
			last = p.Addr()
			first, err = netip.ParseAddr(from)
		}
		if err != nil {
			return p, node.Mismatch("a CIDR")
		}
		return p.Masked(), nil
	})
	if !n.pool(r, subnet, "range_start", "range_end") {
		return
	}
	added := &n.Ranges[len(n.Ranges)-1]
	added.Pool = prefixes.Intersect(added.Pool, netipx.IPRangeFrom(first, cmp.Or(last, netipx.PrefixLastIP(subnet.V))).Prefixes())
	for _, item := range r.AnyCase("exclude").Items() {
		if p := field.Read(item, lenient); p.IsSet() {
			added.Pool = prefixes.Subtract(added.Pool, []netip.Prefix{p.V.Masked()})
		}
	}
}

// pool adds the subnet, if there is one, with the part of it that lies between the addresses under two keys.
func (n definition) pool(r field.Field, subnet cluster.Value[netip.Prefix], firstKey, lastKey string) bool {
	if !subnet.IsSet() {
		return false
	}
	bound := func(key string, usual netip.Addr) netip.Addr {
		a := r.AnyCase(key).Addr()
		if a.IsSet() && !subnet.V.Contains(a.V) {
			n.Faults.Addf(a.Pos, "give an address within it", "%s %s lies outside %s", key, a.V, subnet.V)
			return usual
		}
		return cmp.Or(a.V, usual)
	}
	span := netipx.IPRangeFrom(bound(firstKey, subnet.V.Addr()), bound(lastKey, netipx.PrefixLastIP(subnet.V)))
	n.Ranges = append(n.Ranges, cluster.FurtherRange{Value: subnet, Pool: span.Prefixes()})
	return true
}
