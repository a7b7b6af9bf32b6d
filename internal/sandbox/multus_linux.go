package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
)

// A Delegate is a network of a pod, with what the networks annotation asks of it.
type Delegate struct {
	List           *libcni.NetworkConfigList `json:"-"`
	Name           string
	Interface, MAC string
	IPs            []string
	DefaultRoute   []net.IP `json:"default-route"`
}

// Multus makes the calls that Multus 4 makes for one pod, in the caller's namespace.
type Multus struct {
	CNI *libcni.CNIConfig
	// Pod is what the runtime gave to Multus.
	Pod libcni.RuntimeConf
	// Delegates has the cluster network first.
	Delegates []Delegate
}

// Conf describes one of the pod's interfaces. The runtime's own capabilities, such as ports, go to all of them.
func (m *Multus) Conf(i int) *libcni.RuntimeConf {
	d, conf := m.Delegates[i], m.Pod
	conf.Args, conf.CapabilityArgs = slices.Clone(conf.Args), map[string]any{}
	if ports := m.Pod.CapabilityArgs["portMappings"]; ports != nil {
		conf.CapabilityArgs["portMappings"] = ports
	}
	if i > 0 {
		conf.IfName = cmp.Or(d.Interface, fmt.Sprint("net", i))
	}
	if d.MAC != "" {
		conf.CapabilityArgs["mac"], conf.Args = d.MAC, append(conf.Args, [2]string{"MAC", d.MAC})
	}
	if d.IPs != nil {
		conf.CapabilityArgs["ips"], conf.Args = d.IPs, append(conf.Args, [2]string{"IP", strings.Join(d.IPs, ",")})
	}
	return &conf
}

// Add attaches each network in turn, and returns their results. If one fails, it deletes them again.
func (m *Multus) Add(ctx context.Context) (results []*types100.Result, _ error) {
	moves := slices.ContainsFunc(m.Delegates, func(d Delegate) bool { return d.DefaultRoute != nil })
	for i, d := range m.Delegates {
		raw, err := m.CNI.AddNetworkList(ctx, d.List, m.Conf(i))
		if err == nil && moves {
			err = setDefaultRoutes(m.Conf(i), d.DefaultRoute)
		}
		if err != nil {
			return nil, errors.Join(err, m.Del(ctx))
		}
		result, err := types100.NewResultFromResult(raw)
		if err != nil {
			return nil, fmt.Errorf("convert the result: %w", err)
		}
		results = append(results, result)
	}
	return results, nil
}

// Del detaches the networks, the last first.
func (m *Multus) Del(ctx context.Context) (err error) {
	for i, d := range slices.Backward(m.Delegates) {
		err = errors.Join(err, m.CNI.DelNetworkList(ctx, d.List, m.Conf(i)))
	}
	return err
}

// setDefaultRoutes replaces the interface's default routes, of both families, by those through the gateways.
func setDefaultRoutes(conf *libcni.RuntimeConf, gateways []net.IP) error {
	ns, err := rtnl.OpenNamespace(conf.NetNS)
	if err != nil {
		return err
	}
	defer ns.Close()
	link, err := ns.Need(conf.IfName)
	if err != nil {
		return err
	}
	routes, err := ns.Routes(netlink.Route{LinkIndex: link.Attrs().Index}, netlink.RT_FILTER_OIF)
	for _, r := range routes {
		if bits, _ := r.Dst.Mask.Size(); bits == 0 {
			err = errors.Join(err, ns.RouteDel(&r))
		}
	}
	for _, gateway := range gateways {
		err = errors.Join(err, ns.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway}))
	}
	return err
}
