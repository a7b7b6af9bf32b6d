package nomad

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
)

// render writes the client block. If named is set, it says which pool it is for.
func render(c *cluster.Cluster, pool *cluster.Pool, named bool) ([]byte, error) {
	p := &pool.Pods
	if err := limits(c, p).Err(); err != nil {
		return nil, err
	}
	file := hclwrite.NewEmptyFile()
	block := file.Body().AppendNewBlock("client", nil).Body()
	block.SetAttributeValue("enabled", cty.True)
	block.AppendNewline()
	for _, f := range p.Families.Values() {
		block.SetAttributeValue(subnetKey(f), cty.StringVal(f.Range(p.CIDRs.Values()).String()))
	}
	block.SetAttributeValue(hairpinKey, cty.BoolVal(p.Hairpin.V))
	if named {
		block.AppendNewline()
		block.SetAttributeRaw("meta", hclwrite.TokensForObject([]hclwrite.ObjectAttrTokens{{Name: quoted(poolMeta), Value: quoted(pool.Name.V)}}))
	}
	const head = "# One file of the agent's configuration directory, for jobs with mode = \"bridge\".\n" +
		"# Nomad's bridge masquerades all that leaves its subnet, and has no setting for that.\n"
	return slices.Concat([]byte(head), file.Bytes()), nil
}

// quoted writes a string that both versions of HCL read alike. The first does not know the second's $${.
func quoted(text string) hclwrite.Tokens {
	literal := strings.NewReplacer("$", `\u0024`, "%", `\u0025`).Replace(strconv.Quote(text))
	return hclwrite.Tokens{{Type: hclsyntax.TokenQuotedLit, Bytes: []byte(literal)}}
}

func limits(c *cluster.Cluster, p *cluster.Pods) cluster.Problems {
	const ours = `use mode = "cni/plumbline", with render cni or node up`
	l := convert.Limits{Target: target}
	l.Refuse(c.Orchestrator.V != cluster.Nomad, c.Orchestrator.Pos, "set orchestrator to nomad", "orchestrator %s", c.Orchestrator.V)
	l.Refuse(p.Dataplane.V != cluster.NomadBridge && p.Dataplane.V != cluster.Plumbline, p.Dataplane.Pos, "use nomad-bridge or plumbline", "dataplane %s", p.Dataplane.V)
	l.Refuse(p.Addresses.V != cluster.NodeLocal, p.Addresses.Pos, `use node-local, or mode = "cni/plumbline" with node up`, "addresses: %s", convert.Shown(p.Addresses))
	if len(l.Problems) > 0 {
		return l.Problems
	}
	l.Refuse(p.Families.Items[0].V != cluster.IPv4, p.Families.Pos, "put IPv4 first, or "+ours, "pods whose primary family is IPv6")
	for _, f := range p.Families.Values() {
		l.Refuse(len(f.Ranges(p.CIDRs.Values())) > 1, p.CIDRs.Pos, ours, "several %s ranges", f.Title())
		on := p.Masquerade.Of(f)
		l.Refuse(!on.V, on.Pos, ours, "%s pods that are not masqueraded", f.Title())
	}
	conflist.BridgeLimits(&l, p, ours)
	l.Refuse(p.Link.V != cluster.Bridge && p.Link.Origin == cluster.Written, p.Link.Pos, ours, "link: %s", p.Link.V)
	l.Refuse(p.MTU.V != 0, p.MTU.Pos, ours, "an MTU")
	l.Refuse(len(p.Chain.Items) > 0 || p.Template.IsSet(), p.Chain.Pos.Or(p.Template.Pos), ours, "a chain or template of CNI plugins")
	return l.Problems
}
