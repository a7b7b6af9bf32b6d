package nomad

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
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
	if w.network.CNI != nil {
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
	source, hairpin, lacks := w.hairpinOn(n)
	for _, need := range needs {
		key, name, value := need.Capability, metaKey(need.Capability), ""
		if key == agent.HairpinKey {
			name, value = source, hairpin
		} else if w.mode == ourMode {
			value = says(key)
		}
		switch {
		case value == "true":
		case value != "false":
			doubts = append(doubts, fmt.Sprintf("it doesn't say whether the job would have %s in mode %s", key, w.mode))
		case key == agent.HairpinKey:
			lacks = append(lacks, name+" is false, so a task that dials its own port times out")
		default:
			lacks = append(lacks, name+" is false")
		}
	}
	return lacks, doubts
}

// hairpinOn returns what decides the group's hairpin on the client, its value if that is known, and why the plugin would refuse the group.
func (w *workload) hairpinOn(n *api.Node) (source, value string, refusals []string) {
	switch w.mode {
	case ourMode:
		source, value = metaKey(agent.HairpinKey), n.Meta[metaKey(agent.HairpinKey)]
	case bridgeMode:
		source, value = "bridge_network_hairpin_mode", n.Attributes[bridgeHairpinAttribute]
	default:
		return "", "", nil
	}
	own, asks := w.ownHairpin()
	if asks {
		own, _ = lookUp(n, own)
	}
	allowed := n.Meta[metaKey(jobHairpinKey)] == "true"
	switch {
	case !asks || own == value: // asking for what the node does anyway needs no permission
		return source, value, nil
	case w.mode == bridgeMode && allowed:
		return source, "", nil // the drop-in heeds the job and the reference plugins don't, and Nomad can't tell them apart
	case w.mode == bridgeMode:
		return source, value, nil
	case own != "true" && own != "false":
		return source, value, []string{fmt.Sprintf("%s would be %q there, and must be true or false", hairpinArg, own)}
	case !allowed:
		return source, value, []string{fmt.Sprintf("the job sets %s, which needs pods.jobHairpin there", hairpinArg)}
	default:
		return hairpinArg, own, nil
	}
}
