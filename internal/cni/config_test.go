//go:build linux

package cni

import (
	"errors"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

func parse(settings string) (*config, error) {
	return parseConfig([]byte(`{"cniVersion": "1.0.0", "name": "apps", "type": "plumbline-cni", `+settings+`}`), "")
}

func TestBadSettingsCarryTheirRemedy(t *testing.T) {
	const ok = `"cidrs": "10.0.0.0/24", `
	mapping := func(fields string) string { return ok + `"runtimeConfig": {"portMappings": [{` + fields + `}]}` }
	for settings, want := range map[string]struct {
		code  uint
		words string
	}{
		`"mtu": 1400`:                             {7, `set "cidrs"`},
		`"cidrs": []`:                             {7, `set "cidrs"`},
		`"cidrs": [7]`:                            {6, "a list of CIDRs"},
		`"cidrs": "10.0.0.9/24"`:                  {7, "the aligned range is 10.0.0.0/24"},
		`"cidrs": "10.0.0.0/31"`:                  {7, "/30 or wider"},
		`"cidrs": "127.0.0.0/24"`:                 {7, "unicast"},
		`"cidrs": ["10.0.0.0/16", "10.0.1.0/24"]`: {7, "overlap"},
		`"cidrs": "fd00::/64", "mtu": 1200`:       {7, "from 1280"},
		`"cidr": "10.0.0.0/24"`:                   {2, `did you mean "cidrs"`},
		`"ipam": {"type": "host-local"}`:          {2, `give the ranges as "cidrs"`},
		`"managed": true, "hairpin": false`:       {7, "node up"},
		ok + `"routing": "tunnel"`:                {2, "node up"},
		ok + `"link": "brige"`:                    {7, `did you mean "bridge"`},
		ok + `"masquerade": "yes"`:                {6, "true, false or an object"},
		ok + `"masquerade": {"exceptt": []}`:      {2, `did you mean "except"`},
		ok + `"masquerade": {"always": ["x"]}`:    {7, "masquerade.always"},
		ok + `"runDir": "run"`:                    {7, "absolute"},
		ok + `"prevResult": []`:                   {6, "prevResult"},
		ok + `"hairpin": 1, "link": "x"`:          {6, "hairpin cannot be 1; link: unknown link"},

		ok + `"runtimeConfig": {"mac": "01:00:00:00:00:01"}`:             {7, "unicast"},
		ok + `"args": {"cni": {"mac": "00:00:00:00:00:00"}}`:             {7, "unicast"},
		ok + `"defaultRoute": "yes"`:                                     {6, "true or false"},
		ok + `"runtimeConfig": {"ips": ["pod"]}`:                         {7, "not an address"},
		ok + `"runtimeConfig": {"ips": ["10.0.0.2", "10.0.0.3"]}`:        {7, "one per family"},
		mapping(`"hostPort": 65536, "containerPort": 1`):                 {7, "from 1 to 65535"},
		mapping(`"hostPort": "80"`):                                      {6, "a list of {hostPort"},
		mapping(`"hostPort": 1, "containerPort": 1, "protocol": "icmp"`): {7, "tcp, udp or sctp"},
		mapping(`"hostPort": 1, "containerPort": 1, "hostIP": "eth0"`):   {7, "not an address"},
	} {
		_, err := parse(settings)
		if got, ok := errors.AsType[*types.Error](err); !ok || got.Code != want.code || !strings.Contains(got.Error(), want.words) {
			t.Errorf("%s\n\tgives %#v\n\twant code %d and %q", settings, err, want.code, want.words)
		}
	}
}

func TestOtherSpellingsReadTheSame(t *testing.T) {
	conf, err := parse(`"CIDRs": " 10.0.0.0/24", "Link": "Bridge", "mtu": null, "ipam": {}, "cni.dev/later": 1`)
	if err != nil {
		t.Fatal(err)
	}
	node, err := conf.network(9000)
	if err != nil {
		t.Fatal(err)
	}
	if n := node.Network; n.Name != "apps" || n.Link != cluster.Bridge || n.MTU != 9000 || !n.Hairpin || len(n.Stacks) != 1 {
		t.Errorf("the network is %+v", n)
	}
}

func TestPreviousResultsAreReadLeniently(t *testing.T) {
	conf, err := parse(`"managed": true, "dns": {"nameservers": ["10.0.0.53"]}, "prevResult": {"cniVersion": "0.2.0",
		"interfaces": [null, {"name": "eth0", "sandbox": "/pod"}], "routes": [null], "dns": {"domain": "shop"},
		"ips": [null, {"version": "", "address": "10.0.0.2/32", "interface": 1}, {"address": "10.0.0.3/32", "interface": 9}]}`)
	if err != nil {
		t.Fatal(err)
	}
	if got := addressesOf(conf.previous, "eth0"); len(got) != 1 || got[0].String() != "10.0.0.2" {
		t.Errorf("eth0 has %v", got)
	}
	if dns := conf.previous.DNS; dns.Domain != "shop" || len(dns.Nameservers) != 1 {
		t.Errorf("DNS is %+v", dns)
	}
	if _, err := conf.previous.GetAsVersion("0.3.1"); err != nil {
		t.Error(err)
	}
}
