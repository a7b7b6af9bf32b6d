//go:build linux

package datapath

import (
	"crypto/sha512"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const referenceName = "nomad"

// chain is a network of the reference plugins. Their ADD runs iptables dozens of times, and slows with every
// pod. So past the first few, a silent pod gets its link from the real plugin, and its rules as a copy of an earlier pod's.
type chain struct {
	plugins
	node *sandbox.Host
	// linkOnly is the main plugin alone, set to write no rule.
	linkOnly *sandbox.Runtime
	// model is the pod whose lines of iptables-save are in rules, by table.
	model pod
	rules map[string][]string
}

// reference is the chain of Nomad's bridge mode, around the main plugin that the JSON keys describe.
func reference(mainPlugin string) contender {
	return func(b *testing.B, node *sandbox.Host, cidr string) network {
		list := func(masquerade bool, rest string) *sandbox.Runtime {
			return node.Runtime(fmt.Sprintf(`{"cniVersion": "0.4.0", "name": %q, "plugins": [{%s, "ipMasq": %t,
				"ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}], "dataDir": %q}}%s]}`,
				referenceName, mainPlugin, masquerade, cidr, "/run/"+node.Name(), rest), sandbox.ReferenceDir(b))
		}
		whole := list(true, `, {"type": "firewall", "backend": "iptables", "iptablesAdminChainName": "NOMAD-ADMIN"},
			{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}`)
		return &chain{plugins: plugins{b: b, runtime: whole}, node: node, linkOnly: list(false, "")}
	}
}

// add runs the whole chain, and so can check that a copy would have been true.
func (c *chain) add() pod {
	before := c.saved()
	p := c.plugins.add()
	added := map[string][]string{}
	for table, lines := range c.saved() {
		added[table] = slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(before[table], line) })
	}
	if c.pods <= 2 { // the first pod brings the shared rules too
		c.model, c.rules = p, added
	}
	for table, lines := range added {
		if copied := c.copyFor(p, table); !slices.Equal(slices.Sorted(slices.Values(lines)), slices.Sorted(slices.Values(copied))) {
			c.b.Fatalf("the plugins wrote\n%s\nand a copy would be\n%s", strings.Join(lines, ""), strings.Join(copied, ""))
		}
	}
	return p
}

func (c *chain) fill(pods int) {
	for c.pods < min(pods, max(*realPods, 2)) {
		c.add()
	}
	for c.pods < pods {
		const most = 10 // in a user namespace, iptables can send only a small transaction
		var part []pod
		for range min(most, pods-c.pods) {
			part = append(part, c.addBy(c.linkOnly))
		}
		var input []string
		for table := range c.rules {
			input = append(input, "*"+table+"\n")
			for _, p := range part {
				input = append(input, c.copyFor(p, table)...)
			}
			input = append(input, "COMMIT\n")
		}
		if got := c.node.Exec(sandbox.Command{Args: []string{"iptables-restore", "--noflush"}, Stdin: strings.Join(input, "")}); got.Code != 0 {
			c.b.Fatal(got.Stderr)
		}
	}
	for table, lines := range c.saved() {
		if len(lines) < pods*len(c.rules[table]) {
			c.b.Fatalf("table %s has %d lines, want %d for each of %d pods", table, len(lines), len(c.rules[table]), pods)
		}
	}
}

// saved returns the node's own chains and its rules, by table.
func (c *chain) saved() map[string][]string {
	tables, table := map[string][]string{}, ""
	for line := range strings.Lines(c.node.Run("iptables-save")) {
		if name, ok := strings.CutPrefix(line, "*"); ok {
			table = strings.TrimSpace(name)
		} else if strings.HasPrefix(line, "-A ") || strings.HasPrefix(line, ":CNI-") {
			tables[table] = append(tables[table], line)
		}
	}
	return tables
}

func (c *chain) copyFor(p pod, table string) (lines []string) {
	var pairs []string
	for i, from := range marks(c.model) {
		pairs = append(pairs, from, marks(p)[i])
	}
	replacer := strings.NewReplacer(pairs...)
	for _, line := range c.rules[table] {
		lines = append(lines, replacer.Replace(line))
	}
	return lines
}

// marks lists all that sets one pod's rules apart from another's.
func marks(p pod) []string {
	const longestChain = 28
	digest := sha512.Sum512([]byte(referenceName + p.Name()))
	return []string{
		fmt.Sprintf("CNI-%x", digest)[:longestChain], fmt.Sprintf("CNI-DN-%x", digest)[:longestChain],
		p.Name(), p.addr.String(), " " + strconv.Itoa(p.port),
	}
}
