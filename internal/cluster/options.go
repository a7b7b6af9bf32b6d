package cluster

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// An optionReader turns a dataplane's own keys into settings. They win over the spec's fields.
type optionReader struct {
	options  map[string]Value[string]
	problems *Problems
	// native replaces or extends what the dataplane spares.
	native []Value[netip.Prefix]
}

// readOptions reads the options of resolved pods, whose problems have been told already.
func (p *Pods) readOptions() *optionReader {
	return &optionReader{options: p.Options, problems: &Problems{}}
}

// Interpret returns the settings that the dataplane's own keys make, on their own.
func (d Dataplane) Interpret(options map[string]Value[string]) (Pool, Problems) {
	var pool Pool
	o := optionReader{options: options, problems: &Problems{}}
	if read := d.Profile().options; read != nil {
		read(&o, &pool)
	}
	return pool, *o.problems
}

// TakesOption reports whether the key can be one of the dataplane's own that Plumbline knows the form of.
func (p *Pods) TakesOption(key string) bool {
	spell := p.Dataplane.V.Profile().optionCase
	return spell != nil && spell(key) == key
}

// upperCaseVariable spells a variable of the VPC CNI, which writes the families as IPv4 and IPv6.
func upperCaseVariable(key string) string {
	if strings.Contains(key, "IPv") {
		return key
	}
	return strings.ToUpper(key)
}

// MTUIsOfLink reports whether MTU is the link's, from which the dataplane itself takes the tunnel's overhead.
func (p *Pods) MTUIsOfLink() bool {
	option, ok := p.Options[p.Dataplane.V.Profile().linkMTUOption]
	return ok && option.Source == p.MTU.Source
}

// Sharing says how a dataplane treats other CNIs on its node.
type Sharing struct {
	// Exclusive is set if it removes their configuration files.
	Exclusive Value[bool]
	// Chained is set if it runs behind another dataplane, on that one's interfaces.
	Chained bool
}

// Sharing returns what the dataplane's options say of other CNIs.
func (p *Pods) Sharing() Sharing {
	var s Sharing
	if read := p.Dataplane.V.Profile().sharing; read != nil {
		read(p.readOptions(), &s)
	}
	return s
}

func (o *optionReader) text(key string) (Value[string], bool) {
	v, ok := o.options[key]
	v.V = strings.TrimSpace(v.V)
	return v, ok && v.V != ""
}

func (o *optionReader) flag(key string) (Value[bool], bool) {
	return optionChoice(o, key, []string{"true", "false", "yes", "no", "on", "off", "1", "0"},
		true, false, true, false, true, false, true, false)
}

func (o *optionReader) setFlag(key string, dst *Value[bool]) {
	if v, ok := o.flag(key); ok {
		*dst = v
	}
}

func (o *optionReader) setMTU(key string, dst *Value[int]) { o.setNumber(key, "bytes", dst) }

func (o *optionReader) setNumber(key, unit string, dst *Value[int]) {
	v, ok := o.text(key)
	if !ok {
		return
	}
	n, err := strconv.Atoi(v.V)
	if err != nil {
		o.problems.Addf(v.Pos, "write a whole number of "+unit, "option %s is %q", key, v.V)
	} else if n != 0 { // zero means "detect it"
		*dst = Value[int]{n, v.Source}
	}
}

func (o *optionReader) ranges(key string) []Value[netip.Prefix] {
	v, _ := o.text(key)
	var out []Value[netip.Prefix]
	for _, word := range strings.FieldsFunc(v.V, func(r rune) bool { return r == ',' || r == ' ' }) {
		p, err := prefixes.Parse(word)
		if err != nil {
			o.problems.Addf(v.Pos, "", "option %s: %v", key, err)
			continue
		}
		out = append(out, Value[netip.Prefix]{p, v.Source})
	}
	return out
}

// optionChoice gives the meaning that stands at the same index as the option's word.
func optionChoice[T any](o *optionReader, key string, words []string, meanings ...T) (Value[T], bool) {
	v, ok := o.text(key)
	if !ok {
		return Value[T]{}, false
	}
	for i, word := range words {
		if strings.EqualFold(word, v.V) {
			return Value[T]{meanings[i], v.Source}, true
		}
	}
	o.problems.Addf(v.Pos, spelling.Hint(v.V, words), "option %s is %q", key, v.V)
	return Value[T]{}, false
}

// ciliumOptions reads the keys of cilium-config that decide flows.
func ciliumOptions(o *optionReader, pool *Pool) {
	pods := &pool.Pods
	o.setFlag("enable-ipv4-masquerade", &pods.Masquerade.IPv4)
	o.setFlag("enable-ipv6-masquerade", &pods.Masquerade.IPv6)
	o.setFlag("aws-enable-prefix-delegation", &pool.PrefixDelegation)
	o.setMTU("mtu", &pods.MTU)
	for _, key := range []string{"enable-bpf-masquerade", "enable-masquerade-to-route-source", "enable-node-port", "cni-exclusive"} {
		o.flag(key) // the checker reads these later; a misspelt value is refused now
	}
	o.native = append(o.ranges("ipv4-native-routing-cidr"), o.ranges("ipv6-native-routing-cidr")...)

	if v, ok := o.text("ipam"); ok {
		switch strings.ToLower(v.V) {
		case "eni":
			pods.Addresses, pods.CIDRs = Value[AddressSource]{AWSENI, v.Source}, List[netip.Prefix]{}
		case "kubernetes", "cluster-pool", "multi-pool", "hostscope":
			if pods.Addresses.V != GCPAlias { // an alias range is a node's block too
				pods.Addresses = Value[AddressSource]{NodeBlocks, v.Source}
			}
		default:
			pods.Addresses = Value[AddressSource]{Source: Source{Pos: v.Pos, Origin: v.Origin, Unknown: true}}
		}
	}
	ciliumAddresses(o, pods)
	if v, ok := optionChoice(o, "routing-mode", []string{"tunnel", "native"}, Tunnelled, Direct); ok {
		pods.Routing = Both(v)
	}
	if v, ok := optionChoice(o, "tunnel-protocol", []string{"vxlan", "geneve"}, VXLAN, Geneve); ok {
		pods.Tunnel = v
	}
	if v, ok := optionChoice(o, "enable-policy", []string{"default", "always", "never"}, true, true, false); ok {
		pods.NetworkPolicy = v
	}
	if v, ok := o.flag("enable-ip-masq-agent"); ok && v.V {
		pods.Masquerade.Except.orDefault(v.Pos, ReservedRanges()...)
		pods.Masquerade.LinkLocal.orDefault(false, v.Pos)
	}
}

// amazonVPCOptions reads the variables of aws-node that decide flows.
func amazonVPCOptions(o *optionReader, pool *Pool) {
	pods := &pool.Pods
	if v, ok := o.flag("AWS_VPC_K8S_CNI_EXTERNALSNAT"); ok {
		pods.Masquerade.IPv4 = Value[bool]{!v.V, v.Source}
	}
	if except := o.ranges("AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS"); len(except) > 0 {
		pods.Masquerade.Except = List[netip.Prefix]{except, except[0].Source}
	}
	if v, ok := o.flag("ENABLE_IPv6"); ok {
		pods.Families = ListOf(v.Source, map[bool]Family{true: IPv6, false: IPv4}[v.V])
	}
	o.setFlag("ENABLE_PREFIX_DELEGATION", &pool.PrefixDelegation)
	o.setFlag("ENABLE_V4_EGRESS", &pods.IPv4Egress)
	o.setMTU("AWS_VPC_ENI_MTU", &pods.MTU)
	o.setMTU("POD_MTU", &pods.MTU)
}
