//go:build linux

package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	protocol "github.com/containernetworking/cni/pkg/version"
)

func standInFor(config, args string) *standIn {
	data := []byte(`{"cniVersion": "1.0.0", "name": "apps", ` + config + `}`)
	return &standIn{CmdArgs: &skel.CmdArgs{ContainerID: "pod", IfName: "eth0", Args: args, StdinData: data}, envelope: readEnvelope(data)}
}

func TestBadBridgeSettingsCarryTheirRemedy(t *testing.T) {
	ipam := func(keys string) string { return `"ipam": {"type": "host-local", ` + keys + `}` }
	const ok = `"subnet": "10.0.0.0/24", `
	for config, want := range map[string]struct {
		code  uint
		words string
	}{
		`"enabledad": true`:                             {2, `"enabledad": true`},
		`"vlanTrunk": [{"id": 5}]`:                      {2, "vlanTrunk"},
		`"disableContainerInterface": true`:             {2, "reference plugins"},
		`"runtimeConfig": {"portMappings": []}`:         {2, "on the portmap plugin"},
		`"ipam": {"subnet": "10.0.0.0/24"}`:             {2, `give it a "type"`},
		`"ipam": {"type": 7}`:                           {2, `give it a "type"`},
		`"mtu": "1500"`:                                 {6, "a whole number"},
		`"mtu": 7`:                                      {7, "from 68"},
		`"bridge": "a-name-that-is-too-long"`:           {7, "at most 15"},
		`"hairpinMode": true, "promiscMode": true`:      {7, "keep one"},
		`"args": {"cni": {"mac": "01:00:00:00:00:01"}}`: {7, "unicast"},

		ipam(`"routes": []`):                                                     {7, "no ranges"},
		ipam(`"ranges": [[{"subnet": "SUBNET"}]]`):                               {7, "ipam.ranges[0][0].subnet"},
		ipam(`"ranges": [{"subnet": "10.0.0.0/24"}]`):                            {6, "lists of ranges"},
		ipam(`"ranges": [[]]`):                                                   {7, "empty"},
		ipam(`"ranges": [[null]]`):                                               {7, "no subnet"},
		ipam(`"subnet": "10.0.0.1/24"`):                                          {7, "host bits"},
		ipam(`"subnet": "10.0.0.0/31"`):                                          {7, "too small"},
		ipam(ok + `"gateway": "10.0.1.1"`):                                       {7, "outside"},
		ipam(ok + `"routes": [{"gw": "10.0.0.1"}]`):                              {7, `no "dst"`},
		ipam(ok + `"routes": [{"dst": "all"}]`):                                  {6, "a route"},
		ipam(ok + `"resolvConf": "/"`):                                           {5, "not a file"},
		ipam(ok + `"routes": [{"dst": "::/0", "metric": 1}]`):                    {2, "ipam.routes[0].metric"},
		ipam(ok + `"rangeStart": "10.0.0.9", "rangeEnd": "10.0.0.8"`):            {7, "swap"},
		ipam(ok + `"ranges": [[{"subnet": "10.0.0.0/25"}]]`):                     {7, "overlaps"},
		ipam(`"ranges": [[{"subnet": "10.0.0.0/24"}, {"subnet": "fd00::/64"}]]`): {7, "mixes families"},
	} {
		_, err := standInFor(config, "").bridgeConfig(false)
		if got, ok := errors.AsType[*types.Error](err); !ok || got.Code != want.code || !strings.Contains(got.Error(), want.words) {
			t.Errorf("%s\n\tgives %#v\n\twant code %d and %q", config, err, want.code, want.words)
		}
	}
}

func TestHostLocalGivesWhatIsAskedFor(t *testing.T) {
	ipam := fmt.Sprintf(`"ipam": {"type": "host-local", "dataDir": %q, "ranges": [[{"subnet": "10.0.0.0/30"}, {"subnet": "10.0.1.0/24"}]]}`, t.TempDir())
	for i, c := range []struct{ config, args, want string }{
		{want: "[10.0.0.2/30]"},
		{want: "[10.0.1.2/24]"},
		{args: "IgnoreUnknown=1;IP=10.0.1.9", want: "[10.0.1.9/24]"},
		{want: "[10.0.1.10/24]"},
		{config: `, "args": {"cni": {"ips": ["10.0.1.20/8"]}}`, want: "[10.0.1.20/24]"},
		{config: `, "runtimeConfig": {"ips": ["fd00::7"], "ipRanges": [[{"subnet": "fd00::/64"}]]}`, want: "[fd00::7/64 10.0.1.3/24]"},
		{args: "IP=10.0.1.9", want: `reserved for container "pod2"`},
		{args: "IP=10.0.1.1", want: "not for the gateway"},
	} {
		s := standInFor(ipam+c.config, c.args)
		s.ContainerID += fmt.Sprint(i)
		result, err := s.addHostLocal(false)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(prefixesOf(result.IPs))
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("call %d gives %s, want %s", i, got, c.want)
		}
	}
}

func TestACallThatHangsIsGivenUp(t *testing.T) {
	input, feed, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer feed.Close()
	usual := os.Stdin
	os.Stdin = input
	t.Setenv("CNI_COMMAND", "STATUS")
	t.Setenv("CNI_PATH", "/none")
	started, release := make(chan bool), make(chan bool)
	defer close(release)
	verbs := skel.CNIFuncs{Status: func(*skel.CmdArgs) error { close(started); <-release; return nil }}

	var out strings.Builder
	code := run(verbs, protocol.All, time.Millisecond, &out)
	var failure types.Error
	if err := json.Unmarshal([]byte(out.String()), &failure); err != nil || code != 1 || failure.Code != types.ErrTryAgainLater {
		t.Errorf("with standard input left open: exit %d, %s", code, &out)
	}
	// Standard input is put back only once the call has done with it.
	if _, err := feed.WriteString(`{"cniVersion": "1.1.0", "name": "apps"}`); err != nil || feed.Close() != nil {
		t.Fatal(err)
	}
	<-started
	os.Stdin = usual
}
