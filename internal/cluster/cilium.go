package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// A Refusal is a combination of settings with which a dataplane's agent does not work.
type Refusal struct {
	Kind   RefusalKind
	Pos    Pos
	Reason string
	// Certain is false if it rests on a default, or holds only for some versions.
	Certain bool
}

// A RefusalKind is the id of the finding that reports a [Refusal], so it never changes.
type RefusalKind string

// What Cilium's agent refuses.
const (
	BPFMasqueradeIdle     RefusalKind = "cilium-bpf-masquerade-idle"
	BPFMasqueradeConflict RefusalKind = "cilium-bpf-masquerade-conflict"
	NodePortMissing       RefusalKind = "cilium-node-port-missing"
	MasqAgentWithoutBPF   RefusalKind = "cilium-masq-agent-without-bpf"
	MasqInterfacesMissing RefusalKind = "cilium-masquerade-interfaces-missing"
	NativeRangeMissing    RefusalKind = "cilium-native-cidr-missing"
	NativeRangeOutsideVPC RefusalKind = "cilium-native-cidr-outside-vpc"
)

// Refusals lists what keeps the agent of the pool's dataplane from starting.
func (c *Cluster) Refusals(pool *Pool) []Refusal {
	if refusals := pool.Pods.Dataplane.V.Profile().refusals; refusals != nil {
		return refusals(c, &pool.Pods)
	}
	return nil
}

func ciliumRefusals(c *Cluster, pods *Pods) []Refusal {
	var list []Refusal
	refuse := func(kind RefusalKind, pos Pos, certain bool, format string, args ...any) {
		list = append(list, Refusal{kind, pos, fmt.Sprintf(format, args...), certain})
	}
	o := pods.readOptions()
	bpf, bpfStated := o.flag("enable-bpf-masquerade")
	agent, _ := o.flag("enable-ip-masq-agent")
	interfaces, hasInterfaces := o.text("egress-masquerade-interfaces")
	toRouteSource, _ := o.flag("enable-masquerade-to-route-source")
	ipv4 := pods.Masquerade.IPv4
	masquerades := ipv4.V || pods.Masquerade.IPv6.V
	bpfWritten := bpf.Origin == Written

	switch {
	case bpf.V && !masquerades:
		refuse(BPFMasqueradeIdle, ipv4.Pos, bpfWritten && ipv4.Origin == Written,
			"masquerade is off in both families, and BPF masquerade is on%s", byDefault(bpf.Source))
	case agent.V && (!bpf.V || !masquerades):
		refuse(MasqAgentWithoutBPF, agent.Pos, bpfWritten, "enable-ip-masq-agent needs both masquerade and BPF masquerade")
	case bpf.V && hasInterfaces:
		refuse(BPFMasqueradeConflict, interfaces.Pos, bpfWritten,
			"egress-masquerade-interfaces is set, and BPF masquerade is on%s", byDefault(bpf.Source))
	case bpf.V && toRouteSource.V:
		refuse(BPFMasqueradeConflict, toRouteSource.Pos, bpfWritten,
			"enable-masquerade-to-route-source is set, and BPF masquerade is on%s", byDefault(bpf.Source))
	}
	if bpf.V && masquerades && !ciliumHasNodePort(o) {
		refuse(NodePortMissing, bpf.Pos, false, "BPF masquerade is on%s, and before Cilium 1.19 it needs BPF NodePort, which is off", byDefault(bpf.Source))
	}
	if !pods.Has(IPv4) {
		return list
	}

	// A key is missing only from options that stand for the agent's configuration:
	// a spec that states none leaves such keys to whoever installs Cilium.
	_, modeStated := o.text("routing-mode")
	native := o.ranges("ipv4-native-routing-cidr")
	vpc := c.Network.CIDRs
	switch eni := pods.Addresses.V == AWSENI; {
	case eni && ipv4.V && bpfStated && !bpf.V && !hasInterfaces && !agent.V:
		refuse(MasqInterfacesMissing, bpf.Pos, false,
			"with ENIs, iptables masquerade needs egress-masquerade-interfaces; older agents start without it and masquerade nothing")
	case !eni && ipv4.V && (bpfStated || modeStated) && pods.Routing.IPv4.V == Direct && len(native) == 0 && !agent.V:
		refuse(NativeRangeMissing, pods.Routing.IPv4.Pos, false, "native routing with masquerade needs ipv4-native-routing-cidr")
	}
	if pods.Addresses.V == AWSENI && len(native) > 0 && !prefixes.Overlap(vpc.Values(), native[0].V) {
		refuse(NativeRangeOutsideVPC, native[0].Pos, vpc.Origin == Written,
			"ipv4-native-routing-cidr %s shares no address with the VPC (%s)", native[0].V, prefixes.Join(IPv4.Ranges(vpc.Values())))
	}
	return list
}

func byDefault(s Source) string {
	if s.Origin == Default {
		return " by default"
	}
	return ""
}

func ciliumHasNodePort(o *optionReader) bool {
	// Older versions take words such as "strict" here, so it is not read as a switch.
	replacement, _ := o.text("kube-proxy-replacement")
	nodePort, _ := o.flag("enable-node-port")
	return nodePort.V || !slices.Contains([]string{"", "false", "no", "off", "0", "disabled", "partial"}, strings.ToLower(replacement.V))
}

// ciliumAddresses reads the families, and the ranges from which Cilium's operator cuts blocks.
func ciliumAddresses(o *optionReader, pods *Pods) {
	ipam, _ := o.text("ipam")
	pooled := pods.Addresses.V != GCPAlias && pods.Addresses.V != AWSENI && (ipam.V == "" || strings.EqualFold(ipam.V, "cluster-pool"))
	for _, f := range Families() {
		on, stated := o.flag("enable-" + string(f))
		if stated {
			families := pods.Families.Values()
			if !pods.Families.IsSet() {
				families = FamiliesOf(pods.CIDRs.Values())
			}
			if len(families) == 0 && f == IPv6 && !pods.Families.IsSet() {
				families = []Family{IPv4}
			}
			if !on.V {
				families = slices.DeleteFunc(families, func(have Family) bool { return have == f })
			} else if !slices.Contains(families, f) {
				families = append(families, f)
			}
			pods.Families = ListOf(on.Source, families...)
		}
		if !pooled || stated && !on.V {
			continue
		}
		if ranges := o.ranges("cluster-pool-" + string(f) + "-cidr"); len(ranges) > 0 {
			others := slices.DeleteFunc(slices.Clone(pods.CIDRs.Items), func(r Value[netip.Prefix]) bool { return FamilyOf(r.V.Addr()) == f })
			pods.CIDRs = List[netip.Prefix]{Pick(f, slices.Concat(ranges, others), slices.Concat(others, ranges)), ranges[0].Source}
		}
		o.setNumber("cluster-pool-"+string(f)+"-mask-size", "bits", pods.BlockSize.Of(f))
	}
}

// ciliumSharing reads whether Cilium removes other CNIs' files, and whether it is chained to another.
func ciliumSharing(o *optionReader, s *Sharing) {
	s.Exclusive.V = true
	o.setFlag("cni-exclusive", &s.Exclusive)
	mode, _ := o.text("cni-chaining-mode")
	s.Chained = !slices.Contains([]string{"", "none", "portmap"}, strings.ToLower(mode.V))
}

// HasBuiltInMasqAgent reports whether the dataplane itself reads ip-masq-agent's configuration.
func (p *Pods) HasBuiltInMasqAgent() bool {
	on, _ := p.readOptions().flag("enable-ip-masq-agent")
	return on.V && p.Dataplane.V == Cilium
}
