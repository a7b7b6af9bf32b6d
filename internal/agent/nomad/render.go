package nomad

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
)

// bridgeHairpinAttribute is Nomad's own echo of a client's bridge_network_hairpin_mode.
const bridgeHairpinAttribute = "nomad.bridge.hairpin_mode"

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{{Name: "nomad-constraints", Summary: "constraint blocks that keep a job on the clients that suit it", Render: renderConstraints}}
}

// renderConstraints asks for hairpin if any pool has it, since it is there to keep a job off the others.
// Of the rest it asks for what the pools share. No text of the user's goes into it.
func renderConstraints(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
	var problems cluster.Problems
	first := &pools[0].Pods
	if c.Orchestrator.V != cluster.Nomad {
		problems.Addf(c.Orchestrator.Pos, "set orchestrator: nomad", "constraints are for Nomad jobs, and the orchestrator is %s", c.Orchestrator.V)
	}
	for _, pool := range pools {
		switch d := pool.Pods.Dataplane; {
		case !d.V.Profile().Ours && d.V != cluster.NomadBridge:
			problems.Addf(d.Pos, "use the dataplane plumbline or nomad-bridge", "clients publish nothing about %s for a job to ask for", d.V)
		case d.V != first.Dataplane.V:
			problems.Addf(d.Pos, "choose one with --pool", "a job has one network mode, and the pools have both %s and %s", first.Dataplane.V, d.V)
		}
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	block := func(attribute, operator, value string) {
		fmt.Fprintf(&out, "\nconstraint {\n  attribute = \"${%s}\"\n", attribute)
		if operator != "=" {
			fmt.Fprintf(&out, "  operator  = %q\n", operator)
		}
		fmt.Fprintf(&out, "  value     = %q\n}\n", value)
	}
	hairpin := slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return p.Pods.Hairpin.V })
	if first.Dataplane.V == cluster.NomadBridge {
		out.WriteString("# For a job or group with network { mode = \"bridge\" }.\n")
		if hairpin {
			block("attr."+bridgeHairpinAttribute, "=", "true")
		} else {
			out.WriteString("# No pool has hairpin, so there is nothing to ask for.\n")
		}
		return out.Bytes(), nil
	}

	out.WriteString("# For a job or group with network { mode = \"" + ourMode + "\" }. plumbline agent publishes these keys.\n")
	ask := func(key agent.Key, operator, value string) { block("meta."+metaKey(key), operator, value) }
	all := func(holds func(*cluster.Pods) bool) bool {
		return !slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return !holds(&p.Pods) })
	}
	ask(agent.ReadyKey, "=", "true")
	if hairpin {
		ask(agent.HairpinKey, "=", "true")
	}
	for _, f := range cluster.Families() {
		if !all(func(p *cluster.Pods) bool { return p.Has(f) }) {
			continue
		}
		ask(agent.FamilyKey(f), "=", "true")
		on := first.Masquerade.Of(f).V
		if all(func(p *cluster.Pods) bool { return p.Masquerade.Of(f).V == on && !p.Masquerade.Of(f).Unknown }) {
			ask(agent.MasqueradeKey(f), "=", strconv.FormatBool(on))
		}
	}
	if all(func(p *cluster.Pods) bool { return p.MTU.Origin == cluster.Written && p.MTU.V > 0 }) {
		least := first.MTU.V
		for _, pool := range pools {
			least = min(least, pool.Pods.MTU.V)
		}
		ask(agent.MTUKey, ">=", strconv.Itoa(least))
	}
	return out.Bytes(), nil
}
