//go:build linux

package cni

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/datapath"
)

const (
	seedArgs     = "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web;IP=10.0.0.7;MAC=02:00:00:00:00:01;PLUMBLINE_HAIRPIN=true"
	seedPorts    = `"runtimeConfig": {"portMappings": [{"hostPort": 80, "containerPort": 8080, "protocol": "udp", "hostIP": "10.1.0.1"}]}`
	seedPrevious = `"prevResult": {"cniVersion": "1.0.0", "interfaces": [{"name": "br0"}, {"name": "veth0"}, {"name": "eth0", "sandbox": "/a"}],
		"ips": [{"interface": 2, "address": "10.0.0.7/24", "gateway": "10.0.0.1"}], "routes": [{"dst": "0.0.0.0/0"}], "dns": {"nameservers": ["10.0.0.1"]}}`
)

func seed(f *testing.F, configs ...string) {
	for _, config := range configs {
		f.Add(`{"cniVersion": "1.0.0", "name": "apps", `+config+`}`, seedArgs)
	}
}

// passes reports whether there is no error, and holds any to the protocol's form.
func passes(t *testing.T, err error) bool {
	t.Helper()
	if err == nil {
		return true
	}
	if failure, ok := errors.AsType[*types.Error](coded(err)); !ok || failure.Code == 0 || failure.Code == types.ErrInternal || failure.Msg == "" {
		t.Errorf("bad input gives %#v", coded(err))
	}
	return false
}

func wantSoundPorts(t *testing.T, ports []datapath.Port) {
	t.Helper()
	for _, p := range ports {
		if p.Host.Port() == 0 || p.To == 0 || p.Host.Addr().Zone() != "" {
			t.Errorf("the port %+v passed", p)
		}
	}
}

// wantPrintable holds that a result which has passed can be given back, or ADD would fail after it has changed the node.
func wantPrintable(t *testing.T, result *types100.Result) {
	t.Helper()
	for _, version := range []string{"0.4.0", "1.0.0"} {
		older, err := result.GetAsVersion(version)
		if err == nil {
			_, err = json.Marshal(older)
		}
		if err != nil {
			t.Errorf("the previous result passed, and cannot be given as %s: %v", version, err)
		}
	}
}

func FuzzOwnConfig(f *testing.F) {
	seed(f, `"managed": true, "stateDir": "/a", "runDir": "/b", `+seedPorts+", "+seedPrevious,
		`"cidrs": ["10.0.0.0/24", "fd00::/64"], "link": "bridge", "mtu": 1400, "hairpin": false, "jobHairpin": true, "defaultRoute": false,
		"masquerade": {"ipv6": false, "except": "10.0.0.0/8", "always": ["10.1.0.0/16"], "linkLocal": true}, "dns": {"search": ["a"]}`,
		`"cidrs": "fd00::/120", "ipv4Egress": true, "runtimeConfig": {"ips": ["fd00::9/120"]}, "args": {"cni": {"mac": "02:00:00:00:00:02"}}`,
		`"cni.dev/valid-attachments": [{"containerID": "a", "ifname": "eth0"}]`)
	f.Fuzz(func(t *testing.T, config, args string) {
		_, err := jobHairpin(args)
		passes(t, err)
		_, err = validAttachments([]byte(config))
		passes(t, err)
		_, _ = workload(args), workloadName(args)
		conf, err := parseConfig([]byte(config), args)
		if !passes(t, err) {
			return
		}
		wantSoundPorts(t, conf.ports)
		addressesOf(conf.previous, "eth0")
		wantPrintable(t, amend(conf.previous, &datapath.Wiring{Veth: &netlink.LinkAttrs{}, Inside: &netlink.LinkAttrs{}}, "/a"))
		if conf.network == nil {
			return
		}
		if node, err := conf.network(9000); passes(t, err) && len(node.Network.Stacks) == 0 {
			t.Errorf("a network without addresses passed: %+v", node.Network)
		}
	})
}

func FuzzReferenceConfig(f *testing.F) {
	seed(f, `"bridge": "nomad", "isDefaultGateway": true, "ipMasq": true, "mtu": 1400, "hairpinMode": true, "dns": {"domain": "a"},
		"ipam": {"type": "host-local", "ranges": [[{"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.5", "rangeEnd": "10.0.0.9", "gateway": "10.0.0.2"}],
		[{"subnet": "fd00::/64"}]], "routes": [{"dst": "0.0.0.0/0", "gw": "10.0.0.3", "table": 7}]}, `+seedPrevious,
		`"ipam": {"type": "host-local", "subnet": "10.0.0.0/24"}, "runtimeConfig": {"ipRanges": [[{"subnet": "10.1.0.0/24"}]], "ips": ["10.1.0.4"]}`,
		`"snat": true, "masqAll": false, "markMasqBit": 13, `+seedPorts+", "+seedPrevious,
		`"backend": "iptables", "iptablesAdminChainName": "ADMIN", "ingressPolicy": "same-bridge", `+seedPrevious)
	f.Fuzz(func(t *testing.T, config, args string) {
		if strings.Contains(strings.ToLower(config), "resolvconf") {
			return // it would read this machine's files
		}
		s := &standIn{CmdArgs: &skel.CmdArgs{IfName: "eth0", Args: args, StdinData: []byte(config)}, envelope: readEnvelope([]byte(config))}
		podIPs(s.previous(), s.IfName)
		for _, repair := range []bool{false, true} {
			c, err := s.bridgeConfig(repair)
			if !passes(t, err) || c.pool == nil {
				continue
			}
			for _, set := range c.pool.Sets {
				for _, r := range set {
					if !r.Subnet.Contains(r.Start) || !r.Subnet.Contains(r.End) || r.End.Less(r.Start) {
						t.Errorf("the range %+v passed", r)
					}
				}
			}
			result := &types100.Result{CNIVersion: types100.ImplementedSpecVersion, Routes: c.pool.routes}
			for _, route := range c.route(result, []datapath.Address{{Prefix: netip.MustParsePrefix("10.0.0.2/24")}}) {
				if !route.To.IsValid() {
					t.Errorf("the route %+v passed", route)
				}
			}
		}
		if c, err := s.portmapConfig(); passes(t, err) {
			wantSoundPorts(t, c.ports)
			wantPrintable(t, c.previous)
		}
		if c, err := s.firewallConfig(func() (bool, error) { return false, nil }); passes(t, err) {
			wantPrintable(t, c.previous)
		}
	})
}
