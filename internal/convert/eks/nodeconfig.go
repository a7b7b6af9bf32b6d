package eks

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func isNodeConfig(root *document.Node) bool {
	return strings.EqualFold(root.TextOf("kind"), configKind) && strings.HasPrefix(strings.ToLower(root.TextOf("apiVersion")), configGroup+"/")
}

// configs are NodeConfigs in the order in which nodeadm merges them.
type configs []field.Field

// get returns the last value that is not empty. Lists other than the kubelet's flags are replaced whole.
func (cs configs) get(path string) field.Field {
	var merged field.Field
	for _, c := range cs {
		merged = c.Get("spec." + path).Or(merged)
	}
	return merged
}

// word returns a scalar, which may hold what a script works out at boot.
func word(f field.Field) shell.Word {
	v := field.Read(f, func(n *document.Node) (string, error) {
		if n.Kind != document.Scalar {
			return "", n.Mismatch("a single value")
		}
		return strings.TrimSpace(n.Text), nil
	})
	return shell.Word{Text: v.V, Pos: f.Pos}
}

func words(f field.Field) []shell.Word {
	var list []shell.Word
	for _, item := range f.Items() {
		list = append(list, word(item))
	}
	return list
}

// readConfigs merges the NodeConfigs of the user data with the files that its scripts write for nodeadm.
func readConfigs(own, written configs, problems *cluster.Problems) *boot {
	all := slices.Concat(own, written)
	b := &boot{pos: all[0].Pos, problems: problems}
	var flags []shell.Word
	for _, c := range all {
		b.checkConfig(c)
		flags = append(flags, words(c.Get("spec.kubelet.flags"))...)
	}
	// nodeadm validates the user data before any script has run.
	if len(own) == 0 {
		own = written
	}
	b.checkComplete(own)

	b.setName(word(all.get("cluster.name")))
	if cidr := word(all.get("cluster.cidr")); cidr.Text != "" {
		b.serviceRange(cidr, "spec.cluster.cidr")
	}
	dns := all.get("kubelet.config.clusterDNS")
	b.setDNS(dns.Path, dns.Pos, words(dns)...)

	if b.lacks == nil { // else EKS completes it, with a limit of its own
		b.byENIs = cluster.DefaultAt(formula{}, b.pos)
	}
	if expression := word(all.get("kubelet.maxPodsExpression")); expression.Text != "" {
		f, ok := parseFormula(expression.Text)
		if b.byENIs = cluster.At(f, expression.Pos); !ok {
			b.byENIs = cluster.Value[formula]{}
			b.assume("The maxPodsExpression at %s is more than arithmetic, and is taken to fit the node.", expression.Pos)
		}
	}
	if limit := all.get("kubelet.config.maxPods"); limit.Given() {
		b.setMaxPods(limit.Path, word(limit))
	}
	b.kubeletFlags(flags...)
	return b
}

func (b *boot) checkComplete(cs configs) {
	if cs.get("hybrid").Given() { // the nodeadm of hybrid nodes asks the cluster
		return
	}
	needed := []string{"name", "apiServerEndpoint", "certificateAuthority", "cidr"}
	if cs.get("cluster.enableOutpost").Bool().V {
		needed = append(needed, "id")
	}
	missing := slices.DeleteFunc(needed, func(key string) bool { return cs.get("cluster." + key).Given() })
	if len(missing) > 0 {
		b.lacks = &cluster.Remark{
			Kind: cluster.NodeWontJoin, Pos: cs.get("cluster").Pos,
			Message: "nodeadm never asks the cluster, and stops unless a managed node group adds what spec.cluster lacks: " + strings.Join(missing, ", "),
		}
	}
}

// checkConfig looks for what nodeadm drops or refuses in one document.
func (b *boot) checkConfig(c field.Field) {
	b.checkKeys(c.Get("spec"), "cluster", "containerd", "featureGates", "hybrid", "instance", "kubelet")
	b.checkKeys(c.Get("spec.cluster"), "name", "apiServerEndpoint", "certificateAuthority", "cidr", "enableOutpost", "id", "region")
	b.checkKeys(c.Get("spec.kubelet"), "config", "flags", "maxPodsExpression")
	for _, e := range c.Get("spec.kubelet.config").Entries() {
		for _, key := range []string{"clusterDNS", "maxPods"} {
			if e.Key != key && strings.EqualFold(strings.ReplaceAll(e.Key, "-", ""), key) {
				b.remark(cluster.KeyIgnored, e.Pos, "the kubelet drops %s; write %s", e.Key, key)
			}
		}
	}
	for _, key := range []string{"name", "apiServerEndpoint", "certificateAuthority"} {
		w := word(c.Get("spec.cluster." + key))
		if b.isGap(w) || key != "certificateAuthority" || !shell.Known(w.Text) {
			continue
		}
		if _, err := base64.StdEncoding.DecodeString(w.Text); err != nil {
			b.remark(cluster.NodeWontJoin, w.Pos, "nodeadm stops at spec.cluster.certificateAuthority, which is not base64")
		}
	}
}

// isGap refuses a value that a template has yet to fill in.
func (b *boot) isGap(w shell.Word) bool {
	gap := strings.Contains(w.Text, "${") || strings.Contains(w.Text, "{{")
	if gap {
		b.problems.Addf(w.Pos, renderIt, "this value is the gap of an unrendered template")
	}
	return gap
}

func (b *boot) checkKeys(f field.Field, known ...string) {
	for _, e := range f.Entries() {
		if slices.Contains(known, e.Key) {
			continue
		}
		key := "this key"
		if plainName.MatchString(e.Key) {
			key = f.Path + "." + e.Key
		}
		b.remark(cluster.KeyIgnored, e.Pos, "nodeadm drops %s; %s", key, spelling.Hint(e.Key, known))
	}
}
