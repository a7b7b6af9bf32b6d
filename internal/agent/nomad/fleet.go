package nomad

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The network modes that can be judged.
const (
	ourMode    = "cni/" + plan.NetworkName
	bridgeMode = "bridge"
)

// A Fleet is Nomad's clients as its servers know them. Its JSON form is the output of `nomad fleet`.
type Fleet struct {
	Clients     []Client     `json:"clients"`
	Differences []Difference `json:"differences"`
	// Job is nil unless one was judged.
	Job *Judgement `json:"job,omitempty"`
}

// A Client is one node.
type Client struct {
	ID string `json:"id"`
	// Name has the start of the ID after it, where two clients share one.
	Name       string `json:"name"`
	Datacenter string `json:"datacenter"`
	NodePool   string `json:"nodePool"`
	// Status is Nomad's, or "ineligible" for a ready client that takes no new allocations.
	Status string `json:"status"`
	// Settings are those that shape a pod's network, by the names that a constraint uses, and "networks".
	Settings map[string]string `json:"settings"`

	node *api.Node
}

// A Difference is a setting on which the live clients disagree.
type Difference struct {
	Setting string `json:"setting"`
	// Values has the commonest first. An empty one means that the setting is not there.
	Values []Share `json:"values"`
}

// A Share is the clients that have one value.
type Share struct {
	Value   string   `json:"value"`
	Clients []string `json:"clients"`
}

// Fleet reads the clients.
func (a *API) Fleet(ctx context.Context) (*Fleet, error) {
	stubs, _, err := a.stubs(ctx, 0)
	if err != nil {
		return nil, err
	}
	nodes, err := digest(ctx, a, stubs, func(n *api.Node) *api.Node { return n })
	if err != nil {
		return nil, err
	}
	return newFleet(slices.DeleteFunc(nodes, func(n *api.Node) bool { return n == nil })), nil
}

func newFleet(nodes []*api.Node) *Fleet {
	f := &Fleet{Clients: []Client{}, Differences: []Difference{}}
	namesakes := map[string]int{}
	for _, n := range nodes {
		namesakes[n.Name]++
	}
	for _, n := range nodes {
		c := Client{ID: n.ID, Name: n.Name, Datacenter: n.Datacenter, NodePool: n.NodePool, Status: n.Status, Settings: settingsOf(n), node: n}
		if namesakes[n.Name] > 1 {
			c.Name += "/" + shortID(n.ID)
		}
		if c.Status == api.NodeStatusReady && n.SchedulingEligibility == api.NodeSchedulingIneligible {
			c.Status = api.NodeSchedulingIneligible
		}
		f.Clients = append(f.Clients, c)
	}
	slices.SortFunc(f.Clients, func(a, b Client) int { return cmp.Compare(a.Name, b.Name) })
	f.compare()
	return f
}

// bridgePlugins are those that Nomad wants for its bridge mode.
func bridgePlugins() []string {
	return []string{"bridge", "firewall", "host-local", "loopback", "portmap"}
}

const pluginAttribute = "plugins.cni.version."

func settingsOf(n *api.Node) map[string]string {
	settings := map[string]string{"networks": strings.Join(modesOf(n), ",")}
	for key, value := range n.Meta {
		if strings.HasPrefix(key, prefix) && !slices.Contains([]string{blocksKey, memberAddressesKey, memberBlocksKey}, key) {
			settings["meta."+key] = value
		}
	}
	for key, value := range n.Attributes {
		plugin, isPlugin := strings.CutPrefix(key, pluginAttribute)
		if key == bridgeHairpinAttribute || isPlugin && (plugin == "plumbline-cni" || slices.Contains(bridgePlugins(), plugin)) {
			settings["attr."+key] = value
		}
	}
	return settings
}

// modesOf lists the network modes that the client offers besides its host's own network.
func modesOf(n *api.Node) (modes []string) {
	if n.NodeResources != nil {
		for _, network := range n.NodeResources.Networks {
			if network != nil && network.Mode != "" && network.Mode != "host" {
				modes = append(modes, network.Mode)
			}
		}
	}
	slices.Sort(modes)
	return slices.Compact(modes)
}

// compare leaves out the clients that are down, whose settings are those of some earlier time.
func (f *Fleet) compare() {
	live := slices.DeleteFunc(slices.Clone(f.Clients), func(c Client) bool { return c.Status == api.NodeStatusDown })
	all := map[string]string{}
	for _, c := range live {
		maps.Copy(all, c.Settings)
	}
	for _, setting := range slices.Sorted(maps.Keys(all)) {
		holders := map[string][]string{}
		for _, c := range live {
			holders[c.Settings[setting]] = append(holders[c.Settings[setting]], c.Name)
		}
		if len(holders) < 2 {
			continue
		}
		d := Difference{Setting: setting}
		for _, value := range slices.Sorted(maps.Keys(holders)) {
			d.Values = append(d.Values, Share{value, holders[value]})
		}
		slices.SortStableFunc(d.Values, func(a, b Share) int { return cmp.Compare(len(b.Clients), len(a.Clients)) })
		f.Differences = append(f.Differences, d)
	}
}
