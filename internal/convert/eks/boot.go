package eks

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// Around is what a node finds at boot besides its user data. What is zero is not known.
type Around struct {
	VPC, Services []netip.Prefix
	Family        cluster.Family
	InstanceType  string
	// Managed is set for a managed node group on EKS's own image, to whose user data EKS adds the cluster's values.
	Managed bool
}

// A Node is what comes of user data. What is unset is left to the cluster.
type Node struct {
	ClusterDNS  cluster.List[netip.Addr]
	MaxPods     cluster.Value[int]
	Remarks     []cluster.Remark
	Assumptions []string
}

// A boot is what user data tells the node, whichever program reads it there.
type boot struct {
	Node
	pos  cluster.Pos
	name cluster.Value[string]
	// group is the node group that the node's labels name.
	group    string
	family   cluster.Value[cluster.Family]
	services cluster.Value[netip.Prefix]
	// guesses is set if bootstrap.sh has neither a DNS address nor a range, and asks is set if it calls DescribeCluster.
	guesses, asks bool
	// ours is set for plumbline eks bootstrap, which discovers what it is not told.
	ours bool
	// byENIs works max pods out from the instance's limits.
	byENIs cluster.Value[formula]
	// lacks is a remark that stands unless EKS adds the cluster's values.
	lacks *cluster.Remark

	problems *cluster.Problems
}

func (b *boot) remark(kind cluster.RemarkKind, pos cluster.Pos, format string, args ...any) {
	b.Remarks = append(b.Remarks, cluster.Remark{Kind: kind, Pos: pos, Message: fmt.Sprintf(format, args...)})
}

func (n *Node) assume(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(n.Assumptions, text) {
		n.Assumptions = append(slices.Clip(n.Assumptions), text)
	}
}

func (n *Node) dnsUnknown(pos cluster.Pos) {
	n.ClusterDNS = cluster.List[netip.Addr]{Source: cluster.UnknownAt(pos)}
}

// node finishes the boot with what the node learns from its surroundings.
func (b *boot) node(a Around) Node {
	n := b.Node
	n.Remarks = slices.Clone(n.Remarks)
	if b.lacks != nil && !a.Managed {
		n.Remarks = append(n.Remarks, *b.lacks)
	}
	if a.Family == "" && len(a.Services) > 0 {
		a.Family = cluster.FamilyOf(a.Services[0].Addr())
	}
	misled := b.asks && b.family.IsSet() && a.Family != "" && b.family.V != a.Family
	switch {
	case n.ClusterDNS.IsSet():
	case b.guesses:
		n.guessDNS(a, b.pos, "Given a CA and an endpoint, bootstrap.sh does not ask the cluster")
	case misled && b.family.V == cluster.IPv4:
		n.guessDNS(a, b.family.Pos, "Told ipv4, bootstrap.sh finds no such service range in the cluster")
	case misled:
		n.dnsUnknown(b.family.Pos)
		n.Remarks = append(n.Remarks, cluster.Remark{
			Kind: cluster.NodeWontJoin, Pos: b.family.Pos,
			Message: "bootstrap.sh is told ipv6, and the cluster has no IPv6 service range to make a DNS address from; use --ip-family ipv4",
		})
	}
	// EKS gives a managed group a limit of its own.
	if enis, addresses, listed := cluster.ENILimitsOf(a.InstanceType); listed && !n.MaxPods.IsSet() && b.byENIs.IsSet() && !a.Managed {
		n.MaxPods = cluster.At(b.byENIs.V.maxPods(enis, addresses), b.byENIs.Pos)
	}
	return n
}

// guessDNS makes up an address as bootstrap.sh does: EKS's default service range is the one of two that the VPC leaves free.
func (n *Node) guessDNS(a Around, pos cluster.Pos, why string) {
	usual, besideTen := netip.MustParseAddr("10.100.0.10"), netip.MustParseAddr("172.20.0.10")
	vpc := cluster.IPv4.Ranges(a.VPC)
	guess := usual
	switch {
	case slices.ContainsFunc(vpc, func(p netip.Prefix) bool { return p.Addr().As4()[0] == 10 }):
		guess = besideTen
	case len(vpc) == 0:
		if slices.ContainsFunc(a.Services, func(p netip.Prefix) bool { return p.Contains(besideTen) }) {
			guess = besideTen
		}
		n.assume("Nothing gives the VPC's ranges, by which bootstrap.sh chooses between %s and %s for DNS.", usual, besideTen)
	}
	n.ClusterDNS = field.ListOf(cluster.DefaultAt(guess, pos))
	n.assume("%s (%s): it takes it for IPv4, with DNS at %s. To tell it, give --dns-cluster-ip, or --service-ipv4-cidr or --service-ipv6-cidr.", why, pos, guess)
}

// serviceRange takes the range in, and the DNS address that both bootstrap.sh and nodeadm make from its text.
func (b *boot) serviceRange(w shell.Word, what string) {
	if !shell.Known(w.Text) {
		b.dnsUnknown(w.Pos)
		return
	}
	p, err := netip.ParsePrefix(w.Text)
	if err != nil || p.Addr().Is4In6() {
		b.problems.Addf(w.Pos, "write the service range, such as 10.100.0.0/16", "%s: %s is not a CIDR", what, document.Quote(w.Text))
		return
	}
	b.services = cluster.At(p.Masked(), w.Pos)
	base, _, _ := strings.Cut(w.Text, "/")
	text := base + "a"
	if p.Addr().Is4() {
		text = base[:strings.LastIndex(base, ".")] + ".10"
	}
	if dns, err := netip.ParseAddr(text); err == nil {
		b.ClusterDNS = field.ListOf(cluster.DefaultAt(dns, w.Pos))
		return
	}
	b.dnsUnknown(w.Pos)
	b.remark(cluster.NodeWontJoin, w.Pos, "the node appends \"a\" to the text of %s for its DNS address, and %s is none; write the range as %s", what, text, p.Masked())
}

// setDNS takes in a list of addresses, each word of which may hold several.
func (b *boot) setDNS(what string, pos cluster.Pos, words ...shell.Word) {
	list := cluster.List[netip.Addr]{Source: cluster.Source{Pos: pos, Origin: cluster.Written}}
	for _, w := range words {
		if !shell.Known(w.Text) {
			b.dnsUnknown(w.Pos)
			return
		}
		for text := range strings.SplitSeq(w.Text, ",") {
			a, err := (&document.Node{Kind: document.Scalar, Text: text}).Addr()
			if err != nil {
				b.problems.Addf(w.Pos, "", "%s: %v", what, err)
			}
			list.Items = append(list.Items, cluster.At(a, w.Pos))
		}
	}
	if len(list.Items) > 0 {
		b.ClusterDNS = list
	}
}

func (b *boot) setMaxPods(what string, w shell.Word) {
	switch n, err := strconv.Atoi(strings.TrimSpace(w.Text)); {
	case !shell.Known(w.Text):
		b.MaxPods, b.byENIs = cluster.Value[int]{}, cluster.Value[formula]{}
		b.assume("The limit on pods at %s is worked out at boot, and is taken to fit the node.", w.Pos)
	case err != nil || n < 0 || n > mostPods:
		b.problems.Addf(w.Pos, "write a whole number of pods", "%s cannot be %s", what, document.Quote(w.Text))
	case n == 0:
		b.MaxPods = cluster.At(kubeletMaxPods, w.Pos)
	default:
		b.MaxPods = cluster.At(n, w.Pos)
	}
}

// kubeletFlags reads the kubelet's command line, which beats its configuration file.
func (b *boot) kubeletFlags(lines ...shell.Word) {
	var words, dns []shell.Word
	for _, line := range lines {
		for text := range strings.FieldsSeq(line.Text) {
			words = append(words, shell.Word{Text: strings.NewReplacer(`"`, "", `'`, "").Replace(text), Pos: line.Pos})
		}
	}
	for i, w := range words {
		name, value, joined := strings.Cut(w.Text, "=")
		if w.Text = value; !joined && i+1 < len(words) {
			w.Text = words[i+1].Text
		}
		switch name {
		case "--cluster-dns":
			dns = append(dns, w)
		case "--max-pods":
			b.setMaxPods(name, w)
		case "--node-labels":
			for label := range strings.SplitSeq(w.Text, ",") {
				key, value, _ := strings.Cut(label, "=")
				b.label(key, value)
			}
		}
	}
	if len(dns) > 0 {
		b.setDNS("--cluster-dns", dns[0].Pos, dns...)
	}
}

func (b *boot) label(key, value string) {
	if slices.Contains([]string{"eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "karpenter.sh/nodepool"}, key) {
		b.group = value
	}
}

func (b *boot) setName(w shell.Word) {
	if name, err := (&document.Node{Kind: document.Scalar, Text: w.Text}).Word(); err == nil && name != "" {
		b.name = cluster.At(name, w.Pos)
	}
}
