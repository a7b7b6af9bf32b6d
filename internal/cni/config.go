//go:build linux

package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// An envelope is the part of a configuration that finds an attachment's state.
type envelope struct {
	CNIVersion, Name, StateDir, RunDir string
}

// readEnvelope takes what it can: a field of the wrong type stays empty.
func readEnvelope(data []byte) envelope {
	var e envelope
	_ = json.Unmarshal(data, &e)
	return e
}

func (e envelope) dirs() host.Dirs { return host.Dirs{State: e.StateDir, Run: e.RunDir} }

// A config is a whole configuration, checked.
type config struct {
	envelope
	dirs      host.Dirs
	network   host.Network
	addresses []netip.Addr
	mac       net.HardwareAddr
	// defaultRoute is nil unless the file chooses.
	defaultRoute *bool
	ports        []datapath.Port
	previous     *types100.Result
}

var (
	// podKeys have the meanings that they have in a spec.
	podKeys = []string{"cidrs", "link", "mtu", "hairpin", "masquerade", "ipv4Egress", "jobHairpin", "openFirewall"}
	// otherKeys are the protocol's, those that find our state, and those of the one interface.
	otherKeys = append([]string{"managed", "stateDir", "runDir", "dns", "defaultRoute"}, protocolKeys...)
	// foreignKeys belong to other plugins or to the spec, and each has a better hint than its spelling.
	foreignKeys = map[string]string{
		"ipam":             `remove it, and give the ranges as "cidrs"`,
		"subnet":           `give the ranges as "cidrs"`,
		"ipMasq":           `use "masquerade"`,
		"hairpinMode":      `use "hairpin"`,
		"bridge":           `use "link": "bridge"; the bridge is named for you`,
		"isGateway":        "remove it: the node is always the gateway",
		"isDefaultGateway": `use "defaultRoute"`,
		"addresses":        needsNodeUp, "routing": needsNodeUp, "tunnel": needsNodeUp, "blockSize": needsNodeUp,
	}
)

const needsNodeUp = "a standalone network is local to its node: put this in a spec, and run `plumbline node up`"

func parseConfig(data []byte, cniArgs string) (*config, error) {
	var d decoder
	top := d.object("", data, slices.Concat(podKeys, otherKeys), foreignKeys)
	conf := &config{envelope: readEnvelope(data)}
	conf.dirs = host.Dirs{State: d.directory(top, "stateDir"), Run: d.directory(top, "runDir")}
	asked := d.runtimeConfig(top["runtimeConfig"])
	conf.addresses, conf.mac = d.selection(top, asked, cniArgs)
	conf.ports = d.ports(asked)
	if choice := d.boolean("defaultRoute", top["defaultRoute"]); choice.IsSet() {
		conf.defaultRoute = &choice.V
	}
	conf.previous = d.previous(top["prevResult"], top["dns"])

	if d.boolean("managed", top["managed"]).V {
		for _, key := range podKeys {
			if top[key] != nil {
				d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("%q cannot be set on a managed network", key),
					"set it in the spec, and run `plumbline node up`")
			}
		}
		return conf, d.err()
	}
	pods := d.pods(top)
	if err := d.err(); err != nil {
		return nil, err
	}
	// Once now, so that a bad setting is refused before anything is touched.
	const usualMTU = 1500
	usual, err := standalone(conf.Name, pods, usualMTU)
	conf.network = func(linkMTU int) (*plan.Node, error) {
		if linkMTU == usualMTU {
			return usual, err
		}
		return standalone(conf.Name, pods, linkMTU)
	}
	return conf, err
}

func standalone(name string, pods cluster.Pods, linkMTU int) (*plan.Node, error) {
	node, err := plan.Standalone(name, pods, linkMTU)
	if err == nil {
		return node, nil
	}
	var all problems
	if found, ok := errors.AsType[cluster.Problems](err); ok {
		for _, p := range found {
			all.add(types.ErrInvalidNetworkConfig, p.Message, p.Remedy)
		}
	} else {
		all.add(types.ErrInvalidNetworkConfig, err.Error(), "")
	}
	return nil, all.err()
}

// refuse is a network that cannot be planned.
func refuse(err error) host.Network { return func(int) (*plan.Node, error) { return nil, err } }

func (d *decoder) pods(top object) cluster.Pods {
	pods := cluster.Pods{
		CIDRs:        d.ranges("cidrs", top["cidrs"]),
		MTU:          value[int](d, "mtu", top["mtu"], "a whole number"),
		Hairpin:      d.boolean("hairpin", top["hairpin"]),
		IPv4Egress:   d.boolean("ipv4Egress", top["ipv4Egress"]),
		JobHairpin:   d.boolean("jobHairpin", top["jobHairpin"]),
		OpenFirewall: d.boolean("openFirewall", top["openFirewall"]),
		Masquerade:   d.masquerade(top["masquerade"]),
	}
	if link := value[string](d, "link", top["link"], `"routed" or "bridge"`); link.IsSet() {
		pods.Link.Source = link.Source
		if err := pods.Link.V.UnmarshalText([]byte(link.V)); err != nil {
			d.invalid("link", err)
		}
	}
	if len(pods.CIDRs.Items) == 0 && len(d.problems) == 0 {
		d.add(types.ErrInvalidNetworkConfig, "the network has no addresses for pods", `set "cidrs", for example to ["172.26.64.0/20"]`)
	}
	return pods
}

func (d *decoder) masquerade(raw json.RawMessage) cluster.Masquerade {
	if !strings.HasPrefix(string(raw), "{") {
		return cluster.Masquerade{All: value[bool](d, "masquerade", raw, `true, false or an object such as {"except": ["10.0.0.0/8"]}`)}
	}
	const in = "masquerade."
	m := d.object(in, raw, []string{"ipv4", "ipv6", "except", "always", "linkLocal"}, nil)
	return cluster.Masquerade{
		IPv4: d.boolean(in+"ipv4", m["ipv4"]), IPv6: d.boolean(in+"ipv6", m["ipv6"]),
		Except: d.ranges(in+"except", m["except"]), Always: d.ranges(in+"always", m["always"]),
		LinkLocal: d.boolean(in+"linkLocal", m["linkLocal"]),
	}
}

func (d *decoder) directory(top object, key string) string {
	dir := value[string](d, key, top[key], "a path").V
	if dir != "" && !filepath.IsAbs(dir) {
		d.add(types.ErrInvalidNetworkConfig, fmt.Sprintf("%s %q is not an absolute path", key, dir), "start it with a slash")
	}
	return dir
}

// sortedKeys makes the order of problems stable.
func sortedKeys(o object) []string { return slices.Sorted(maps.Keys(o)) }
