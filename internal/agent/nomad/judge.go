package nomad

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// hairpinArg is the entry of `cni { args }` by which a job sets hairpin for itself.
const hairpinArg = "PLUMBLINE_HAIRPIN"

// A Verdict is what would become of a group on a client.
type Verdict string

// The verdicts.
const (
	Works    Verdict = "works"
	Breaks   Verdict = "breaks"   // the scheduler may choose the client, and it lacks something
	Excluded Verdict = "excluded" // the scheduler keeps the group off it
	Unknown  Verdict = "unknown"  // the client doesn't say
)

// A Judgement is a job held against each client.
type Judgement struct {
	ID     string  `json:"id"`
	Groups []Group `json:"groups"`
}

// A Group is one of the job's.
type Group struct {
	Name    string      `json:"name"`
	Mode    string      `json:"mode"`
	Needs   []Need      `json:"needs"`
	Clients []Placement `json:"clients"`
}

// A Need is a capability without which the group would not work.
type Need struct {
	Capability agent.Key `json:"capability"`
	Why        string    `json:"why"`
}

// A Placement is the group on one client. An excluded one's reasons also say what it lacks.
type Placement struct {
	Name    string   `json:"name"`
	Verdict Verdict  `json:"verdict"`
	Reasons []string `json:"reasons"`
}

// Needable lists the capabilities that a job can be said to need.
func Needable() []agent.Key {
	keys := []agent.Key{agent.HairpinKey}
	for _, f := range cluster.Families() {
		keys = append(keys, agent.FamilyKey(f), agent.MasqueradeKey(f))
	}
	return keys
}

// Has reports whether the verdict is that of any client.
func (g *Group) Has(v Verdict) bool {
	return slices.ContainsFunc(g.Clients, func(p Placement) bool { return p.Verdict == v })
}

// Sound reports whether each group has a client to go to, and none that would break it.
func (j *Judgement) Sound() bool {
	return !slices.ContainsFunc(j.Groups, func(g Group) bool { return g.Has(Breaks) || !g.Has(Works) && !g.Has(Unknown) })
}

// Judge holds the job against the clients. If needs is nil, they are read from the job.
func (f *Fleet) Judge(job *api.Job, needs []agent.Key) {
	f.Job = &Judgement{ID: cmp.Or(valueOf(job.ID), valueOf(job.Name))}
	for _, tg := range job.TaskGroups {
		w := workload{job: job, group: tg, network: &api.NetworkResource{}}
		if networks := present(tg.Networks); len(networks) > 0 {
			w.network = networks[0]
		}
		g := Group{Name: valueOf(tg.Name), Mode: cmp.Or(strings.ToLower(w.network.Mode), "host"), Needs: []Need{}, Clients: []Placement{}}
		if w.mode = g.Mode; w.mode == bridgeMode || strings.HasPrefix(w.mode, "cni/") {
			g.Needs = w.needs(needs)
		}
		for i := range f.Clients {
			g.Clients = append(g.Clients, w.on(&f.Clients[i], g.Needs))
		}
		f.Job.Groups = append(f.Job.Groups, g)
	}
}

// A workload is a group with its job and its network.
type workload struct {
	job     *api.Job
	group   *api.TaskGroup
	network *api.NetworkResource
	mode    string
}

// ownHairpin returns what the job's CNI arguments say of hairpin, if anything.
func (w *workload) ownHairpin() (text string, given bool) {
	if w.network.CNI != nil && w.mode == ourMode {
		text, given = w.network.CNI.Args[hairpinArg]
	}
	return text, given
}

// needs takes a group that maps a port to dial it too, since no job file shows whether a program does.
func (w *workload) needs(given []agent.Key) []Need {
	needs := []Need{}
	if given != nil {
		for _, key := range given {
			needs = append(needs, Need{key, "--needs says so"})
		}
		return needs
	}
	own, _ := w.ownHairpin()
	if ports := slices.Concat(w.network.ReservedPorts, w.network.DynamicPorts); len(ports) > 0 && own != "false" {
		needs = append(needs, Need{agent.HairpinKey, fmt.Sprintf("it maps the port %q, and may dial it", ports[0].Label)})
	}
	services := present(w.group.Services)
	for _, task := range present(w.group.Tasks) {
		services = append(services, present(task.Services)...)
	}
	if i := slices.IndexFunc(services, func(s *api.Service) bool { return s.AddressMode == "alloc_ipv6" }); i >= 0 {
		needs = append(needs, Need{agent.FamilyKey(cluster.IPv6), fmt.Sprintf("the service %q registers its IPv6 address", services[i].Name)})
	}
	return needs
}

func (w *workload) on(c *Client, needs []Need) Placement {
	bars := w.bars(c)
	lacks, doubts := w.lacks(c.node, needs)
	p := Placement{Name: c.Name, Verdict: Works, Reasons: append([]string{}, slices.Concat(bars, lacks)...)}
	switch {
	case len(bars) > 0:
		p.Verdict = Excluded
	case len(lacks) > 0:
		p.Verdict = Breaks
	case len(doubts) > 0:
		p.Verdict, p.Reasons = Unknown, doubts
	}
	return p
}

// bars lists why the scheduler would pass the client over. Resources, ports and volumes are not looked at.
func (w *workload) bars(c *Client) (bars []string) {
	n := c.node
	bar := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(bars, text) {
			bars = append(bars, text)
		}
	}
	if c.Status != api.NodeStatusReady {
		bar("it is %s", c.Status)
	}
	if len(w.job.Datacenters) > 0 && !slices.ContainsFunc(w.job.Datacenters, func(pattern string) bool { return globMatches(pattern, n.Datacenter) }) {
		bar("it is in the datacenter %s", n.Datacenter)
	}
	if pool := cmp.Or(valueOf(w.job.NodePool), api.NodePoolDefault); pool != api.NodePoolAll && pool != cmp.Or(n.NodePool, api.NodePoolDefault) {
		bar("it is in the node pool %s", n.NodePool)
	}
	switch offered := slices.Contains(modesOf(n), w.mode); {
	case w.mode == ourMode && !offered && n.Meta[metaKey(agent.ReadyKey)] == "true":
		bar("Nomad has not seen the network %s: reload Nomad there, and check its cni_config_dir", w.mode)
	case w.mode != "host" && w.mode != "none" && !offered:
		bar("it has no network %s", w.mode)
	case w.mode == bridgeMode:
		for _, plugin := range bridgePlugins() {
			if !meetsSemver(n.Attributes[pluginAttribute+plugin], ">= 0.4.0") {
				bar("it lacks the CNI plugin %s", plugin)
				break
			}
		}
	}
	constraints := slices.Concat(w.job.Constraints, w.group.Constraints)
	for _, task := range present(w.group.Tasks) {
		constraints = append(constraints, task.Constraints...)
		if driver := n.Drivers[task.Driver]; task.Driver != "" && (driver == nil || !driver.Detected || !driver.Healthy) {
			bar("it has no working %s driver", task.Driver)
		}
	}
	for _, constraint := range present(constraints) {
		if !meets(n, constraint) {
			bar("it fails the constraint %s", strings.TrimSpace(constraint.LTarget+" "+cmp.Or(constraint.Operand, "=")+" "+constraint.RTarget))
		}
	}
	return bars
}

func globMatches(pattern, text string) bool {
	matches, _ := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", text)
	return matches
}

// lacks lists what the client is known to lack, and what it doesn't tell.
func (w *workload) lacks(n *api.Node, needs []Need) (lacks, doubts []string) {
	says := func(key agent.Key) string { return n.Meta[metaKey(key)] }
	if w.mode == ourMode {
		switch says(agent.ReadyKey) {
		case "":
			return nil, []string{"no agent has published anything there"}
		case "true":
		default:
			return []string{"its pod network is not ready"}, nil
		}
	}
	own, asks := w.ownHairpin()
	if asks && says(jobHairpinKey) != "true" {
		lacks = append(lacks, fmt.Sprintf("the job sets %s, which needs pods.jobHairpin there", hairpinArg))
	}
	for _, need := range needs {
		key := need.Capability
		source, value := metaKey(key), says(key)
		switch {
		case key == agent.HairpinKey && w.mode == bridgeMode:
			source, value = "bridge_network_hairpin_mode", n.Attributes[bridgeHairpinAttribute]
		case key == agent.HairpinKey && asks:
			source = hairpinArg
			if value = own; strings.HasPrefix(own, "${") {
				value, _ = lookUp(n, own)
			}
		case w.mode != ourMode:
			value = ""
		}
		if has, err := strconv.ParseBool(value); err != nil {
			doubts = append(doubts, fmt.Sprintf("it doesn't say whether %s has %s", w.mode, key))
		} else if !has && key == agent.HairpinKey {
			lacks = append(lacks, source+" is false, so a task that dials its own port times out")
		} else if !has {
			lacks = append(lacks, source+" is false")
		}
	}
	return lacks, doubts
}
