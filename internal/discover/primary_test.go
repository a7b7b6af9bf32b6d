package discover_test

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

func link(name string, defaultRoute bool, addresses ...string) discover.Link {
	return discover.Link{Link: plan.Link{Name: name, DefaultRoute: defaultRoute, Addresses: prefixes.Must(addresses...)}}
}

func asENI(device int, l discover.Link) discover.Link {
	l.ENI = &plan.ENI{Device: device}
	return l
}

func TestPrimaryFirst(t *testing.T) {
	inside, outside := link("lan", false, "192.0.2.9/24", "10.0.0.5/24"), link("wan", true, "198.51.100.5/24")
	subnet := discover.Hints{Subnets: prefixes.Must("10.0.0.0/24")}
	for name, test := range map[string]struct {
		links []discover.Link
		hints discover.Hints
		want  string
	}{
		"the subnet beats the default route": {[]discover.Link{outside, inside}, subnet, "lan 10.0.0.5/24"},
		"without subnets, the default route": {[]discover.Link{inside, outside}, discover.Hints{}, "wan 198.51.100.5/24"},
		"the only link with an address":      {[]discover.Link{link("bare", true), inside}, discover.Hints{}, "lan 192.0.2.9/24"},
		"not a further interface": {
			[]discover.Link{outside, inside}, discover.Hints{Further: []string{"wan"}}, "lan 192.0.2.9/24",
		},
		"never a secondary ENI": {
			[]discover.Link{asENI(1, inside), outside, asENI(0, link("ens5", false, "10.9.0.5/24"))}, subnet, "ens5 10.9.0.5/24",
		},
		"two in the subnet": {
			[]discover.Link{outside, inside, link("lan2", false, "10.0.0.6/24")}, subnet,
			"could be lan (10.0.0.5/24, 192.0.2.9/24) or lan2 (10.0.0.6/24)",
		},
		"no address anywhere": {[]discover.Link{link("bare", true)}, subnet, "no link of this node is up"},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			if links, err := discover.PrimaryFirst(test.links, test.hints); err != nil {
				got = err.Error()
			} else {
				got = links[0].Name + " " + links[0].Addresses[0].String()
			}
			if !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
