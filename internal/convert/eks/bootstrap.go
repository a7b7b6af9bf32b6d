package eks

import (
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

func startsNodes(program string) bool {
	return slices.Contains([]string{"bootstrap.sh", "plumbline", "nodeadm"}, path.Base(program))
}

// bootstrapArgs returns a call's arguments if it is of EKS's bootstrap.sh, or of our stand-in for it.
func bootstrapArgs(c shell.Call) (args []shell.Word, ours, ok bool) {
	words := shell.Texts(c.Args)
	switch path.Base(c.Program.Text) {
	case "plumbline":
		if len(words) >= 2 && words[0] == "eks" && words[1] == "bootstrap" {
			return c.Args[2:], true, true
		}
	case "bootstrap.sh": // a common name
		dir := path.Dir(c.Program.Text)
		return c.Args, false, dir == "/etc/eks" || dir == "." || len(SplitArguments(words).Values) > 0
	}
	return nil, false, false
}

// A bootstrapCall is one call of bootstrap.sh.
type bootstrapCall struct {
	*boot
	machine *shell.Machine
	values  map[Flag]shell.Word
	// open is a word that is worked out at boot, and may be any flags.
	open *shell.Word
	// doubtful is set if the call may not run, or may get more than can be seen.
	doubtful bool
}

// readBootstrap reads the call that counts. If the script chooses among several at boot, only what they share is known.
func readBootstrap(m *shell.Machine, problems *cluster.Problems) *boot {
	var last *boot
	tampered := false
	for _, c := range m.Calls {
		args, ours, ok := bootstrapArgs(c)
		if !ok {
			tampered = tampered || mayAlterBootstrap(c)
			continue
		}
		call := bootstrapCall{boot: &boot{pos: c.Program.Pos, problems: problems}, machine: m, doubtful: tampered || c.Conditional || c.Sourced}
		call.arguments(c, args, ours)
		if call.ours = ours; !ours {
			call.decide()
		}
		call.overrides()
		if last != nil && c.Conditional {
			call.either(last)
		}
		last = call.boot
	}
	return last
}

// mayAlterBootstrap reports whether the call, which may be of sed, is given the script.
func mayAlterBootstrap(c shell.Call) bool {
	return slices.ContainsFunc(c.Args, func(w shell.Word) bool { return path.Base(w.Text) == "bootstrap.sh" })
}

// halt records that bootstrap.sh exits.
func (c *bootstrapCall) halt(pos cluster.Pos, format string, args ...any) {
	c.remark(cluster.NodeWontJoin, pos, format, args...)
	c.Remarks[len(c.Remarks)-1].Certain = !c.doubtful && c.open == nil
}

func (b *boot) either(other *boot) {
	if b.guesses != other.guesses || b.ClusterDNS.Unknown != other.ClusterDNS.Unknown || b.family.V != other.family.V ||
		!slices.Equal(b.ClusterDNS.Values(), other.ClusterDNS.Values()) {
		b.dnsUnknown(b.pos)
		b.family, b.services = cluster.Value[cluster.Family]{}, cluster.Value[netip.Prefix]{}
		b.assume("The script chooses at boot among the calls at %s and %s, which differ.", other.pos, b.pos)
	}
	b.Remarks = append(other.Remarks, b.Remarks...)
	for i := range b.Remarks {
		b.Remarks[i].Certain = false
	}
}

func (c *bootstrapCall) arguments(call shell.Call, args []shell.Word, ours bool) {
	split := SplitArguments(shell.Texts(args))
	c.values = map[Flag]shell.Word{}
	for _, f := range Flags() {
		w := call.Env[f.Variable()]
		i, given := split.Values[f]
		if given {
			w = args[i]
		}
		if w.Text != "" {
			c.values[f] = w
			c.checkGaps(w, f != DockerConfigJSON) // Docker's log tags are written with braces
		} else if withheld, ok := call.Withheld[f.Variable()]; ok && !given {
			c.remark(cluster.KeyIgnored, withheld.Pos, "%s does not reach bootstrap.sh; export it, with sudo -E if sudo is used, or give %s", f.Variable(), f)
		}
	}
	named := false
	for _, i := range split.Others {
		w := args[i]
		c.checkGaps(w, true)
		switch flag, value, joined := strings.Cut(w.Text, "="); {
		case ours && joined && slices.Contains(Flags(), Flag(flag)):
			c.values[Flag(flag)] = shell.Word{Text: value, Pos: w.Pos}
		case strings.HasPrefix(flag, "-"):
			if !ours {
				c.strayFlag(flag, joined, w.Pos)
			}
		case !named:
			named = true
			c.setName(w)
		case shell.Computed(w.Text):
			c.open = &w
		}
	}
	switch {
	case ours:
	case split.Dangling != "":
		c.halt(args[len(args)-1].Pos, "bootstrap.sh stops at %s, which has no value", split.Dangling)
	case !named:
		c.halt(c.pos, "bootstrap.sh stops without the cluster's name; give it as the first argument")
	}
}

// plainName is what a message may repeat of user data, which holds secrets.
var plainName = regexp.MustCompile(`^[A-Za-z_-][A-Za-z0-9_-]{0,39}$`)

func (c *bootstrapCall) strayFlag(flag string, joined bool, pos cluster.Pos) {
	var names []string
	for _, f := range Flags() {
		names = append(names, string(f))
	}
	switch closest, near := spelling.Closest(flag, names); {
	case joined && slices.Contains(names, flag):
		c.remark(cluster.KeyIgnored, pos, "bootstrap.sh does not read %s=VALUE; write a space in place of the equals sign", flag)
	case near:
		c.remark(cluster.KeyIgnored, pos, "bootstrap.sh passes over a flag that it does not know; did you mean %s?", closest)
	default:
		c.remark(cluster.KeyIgnored, pos, "bootstrap.sh passes over a flag that it does not know; the kubelet's go in %s", KubeletExtraArgs)
	}
}

const renderIt = "render it first"

func (c *bootstrapCall) checkGaps(w shell.Word, braces bool) {
	if braces && (strings.Contains(w.Text, "{{") || strings.Contains(w.Text, "%{")) {
		c.problems.Addf(w.Pos, renderIt, "the call of bootstrap.sh holds the gap of an unrendered template")
	}
	c.boot.checkGaps(c.machine, w.Text)
}

func (b *boot) checkGaps(m *shell.Machine, text string) {
	for _, gap := range m.Gaps(text) {
		if gap.Template {
			b.problems.Addf(gap.Pos, renderIt+", or set the variable", "nothing sets ${%s}: the file looks like an unrendered template", gap.Name)
		} else {
			b.assume("The variable at %s, which the script does not set, is taken to have a value at boot.", gap.Pos)
		}
	}
}

// decide follows the script's decisions on the family, the DNS address and max pods.
func (c *bootstrapCall) decide() {
	_, hasCA := c.values[ClusterCA]
	_, hasEndpoint := c.values[APIServerEndpoint]
	c.asks = !hasCA || !hasEndpoint

	if use, given := c.values[UseMaxPods]; !given || use.Text == "true" {
		c.byENIs = cluster.DefaultAt(formula{}, c.pos)
	} else if shell.Known(use.Text) {
		c.MaxPods = cluster.At(kubeletMaxPods, use.Pos)
	}
	if outpost := c.values[EnableLocalOutpost]; outpost.Text == "true" && !c.asks && c.values[ClusterID].Text == "" {
		c.halt(outpost.Pos, "bootstrap.sh stops: on an Outpost it needs %s", ClusterID)
	}

	family, hasFamily := c.values[IPFamily]
	range4, has4 := c.values[ServiceIPv4CIDR]
	range6, has6 := c.values[ServiceIPv6CIDR]
	if hasFamily && shell.Known(family.Text) {
		var f cluster.Family
		if err := f.UnmarshalText([]byte(family.Text)); err != nil {
			c.problems.Addf(family.Pos, "", "%s: %v", IPFamily, err)
		}
		c.family = cluster.At(f, family.Pos)
	}
	if has6 && c.family.V == cluster.IPv4 {
		c.stop(family.Pos, "it refuses %s ipv4 with %s; remove one of them", IPFamily, ServiceIPv6CIDR)
		return
	}
	if has6 && !c.family.IsSet() && shell.Known(range6.Text) {
		c.family = cluster.At(cluster.IPv6, range6.Pos)
	}

	switch _, hasDNS := c.values[DNSClusterIP]; {
	case c.open != nil:
		c.dnsUnknown(c.open.Pos)
	case c.asks: // the cluster's answer replaces the ranges that were given
	case has6:
		c.serviceRange(range6, string(ServiceIPv6CIDR))
	case hasFamily && !c.family.IsSet():
		c.dnsUnknown(family.Pos)
	case c.family.V == cluster.IPv6 && !hasDNS:
		c.stop(family.Pos, "given a CA, an endpoint and ipv6, it needs %s or %s", ServiceIPv6CIDR, DNSClusterIP)
	case c.family.V == cluster.IPv6:
	case has4:
		c.serviceRange(range4, string(ServiceIPv4CIDR))
	default:
		c.guesses = true
	}
}

func (c *bootstrapCall) stop(pos cluster.Pos, format string, args ...any) {
	c.halt(pos, "bootstrap.sh stops: "+format, args...)
	c.dnsUnknown(pos)
}

// overrides reads what is given outright, and beats what was worked out.
func (c *bootstrapCall) overrides() {
	if dns, given := c.values[DNSClusterIP]; given {
		c.setDNS(string(DNSClusterIP), dns.Pos, dns)
	}
	c.kubeletFlags(c.values[KubeletExtraArgs])
}
