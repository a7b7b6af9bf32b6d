package formats

import "testing"

const (
	ciliumConfig = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: cilium-config}\ndata:\n"
	publicVPC    = spec + "network: {provider: aws, cidrs: 10.0.0.0/16, subnets: [{name: a, cidrs: 10.0.0.0/20, egress: internet-gateway}]}\n"
	office       = spec + "network:\n  subnets: [{name: a, cidrs: 10.0.0.0/24, egress: nat-gateway}]\n  peers: [{name: office, cidrs: 192.168.0.0/16, routesBack: 0.0.0.0/0}]\n"
)

func TestReadCiliumConfig(t *testing.T) {
	readAll(t, []reading{
		{name: "as the chart writes it", files: list(ciliumConfig + `  enable-ipv4: "true"
  enable-ipv6: "false"
  ipam: cluster-pool
  cluster-pool-ipv4-cidr: 10.1.0.0/16 10.3.0.0/16
  cluster-pool-ipv4-mask-size: "25"
  routing-mode: native
  tunnel-protocol: vxlan
  auto-direct-node-routes: "true"
  enable-ipv6-masquerade: "true"
  ipv4-native-routing-cidr: 10.0.0.0/8
  hubble-redact-token: hunter2
`), want: list("cidrs=[10.1.0.0/16 10.3.0.0/16] a:8:3", "block=25 a:9:3", "routing=direct a:10:3", "masq4=true;", "policy=true;",
			"ipv4-native-routing-cidr=10.0.0.0/8 a:14:3", "!no-effect", "!hunter2", "!error")},
		{name: "ENIs without masquerade in a public subnet", files: list(publicVPC, ciliumConfig+"  ipam: eni\n  enable-ipv4-masquerade: \"false\"\n"),
			want: list("addresses=aws-eni b:5:3", "pod internet ipv4: dropped", "b:6:3: pods cannot reach the internet")},
		{name: "a later spec overrules it", files: list(publicVPC, ciliumConfig+"  ipam: eni\n  enable-ipv4-masquerade: \"false\"\n", spec+"pods: {masquerade: true}"),
			want: list("pod internet ipv4: delivered public-ip")},
		{name: "a combination that stops the agent", files: list(ciliumConfig + "  enable-bpf-masquerade: \"true\"\n  enable-ipv4-masquerade: \"false\"\n  enable-ipv6-masquerade: \"false\"\n"),
			want: list("error cilium-bpf-masquerade-idle a:6:3")},
		{name: "older keys", files: list(ciliumConfig + "  tunnel: geneve\n  masquerade: \"false\"\n"), want: list("tunnel=geneve a:5:3", "masq4=false a:6:3", "later releases ignore it")},
		{name: "today's key beats the older", files: list(ciliumConfig + "  masquerade: \"false\"\n  enable-ipv4-masquerade: \"true\"\n"), want: list("masq4=true a:6:3")},
		{name: "Kubernetes assigns the blocks", files: list(spec+"pods: {addresses: gcp-alias, cidrs: 10.4.0.0/14}", ciliumConfig+"  ipam: kubernetes\n"),
			want: list("addresses=gcp-alias", "cidrs=[10.4.0.0/14] a:2")},
		{name: "another cloud's addresses", files: list(ciliumConfig + "  ipam: azure\n"), want: list("addresses=unknown", "!error")},
		{name: "native routes from elsewhere", files: list(office, ciliumConfig+"  routing-mode: native\n  ipv4-native-routing-cidr: 10.0.0.0/8\n"), want: list("something else is taken to give nodes their routes", "!error")},
		{name: "chained to the VPC CNI", files: list(publicVPC, ciliumConfig+"  cni-chaining-mode: aws-cni\n  enable-ipv4-masquerade: \"false\"\n"),
			want: list("dataplane=amazon-vpc", "pod internet ipv4: delivered", "policy=true")},
		{name: "with its ip-masq-agent", files: list(office, masqMap("config: '{nonMasqueradeCIDRs: [172.16.0.0/12]}'"), ciliumConfig+"  enable-ip-masq-agent: \"true\"\n"),
			want: list("except=[172.16.0.0/12]", "pod peer:office ipv4: delivered node")},
		{name: "a template", files: list(ciliumConfig + "  ipam: \"{{ .Values.ipam.mode }}\"\n"), refused: true, want: list("a:5:9", "unrendered template")},
		{name: "a misspelt value", files: list(ciliumConfig + "  routing-mode: natve\n"), refused: true, want: list("a:5:3", `did you mean "native"`)},
	})
}

func TestReadCiliumValues(t *testing.T) {
	const flux = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec:\n  chart: {spec: {chart: cilium}}\n  values:\n    tunnelProtocol: geneve\n"
	const k3s = "apiVersion: helm.cattle.io/v1\nkind: HelmChartConfig\nmetadata: {name: rke2-cilium}\nspec:\n  valuesContent: |-\n    tunnelProtocol: geneve\n"
	readAll(t, []reading{
		{name: "the chart's defaults", files: list("hubble: {enabled: true}"), want: list("dataplane=cilium", "cidrs=[10.0.0.0/8];", "families=[ipv4];", "routing=tunnel;", "masq4=true;", "!error")},
		{name: "ENIs", files: list(publicVPC, "eni: {enabled: true, awsEnablePrefixDelegation: true}"), want: list("addresses=aws-eni b:1:7", "masq4=false;", "prefixes=true", "1.18 or later")},
		{name: "ENIs in an older chart", files: list("eni: {enabled: true}\nupgradeCompatibility: \"1.16\""), want: list("masq4=true;", "!1.18 or later")},
		{name: "both families", files: list("ipv6: {enabled: true}\nipam: {mode: cluster-pool}"), want: list("cidrs=[10.0.0.0/8 fd00::/104]", "families=[ipv4 ipv6]")},
		{name: "the last file wins", files: list("routingMode: tunnel\nenableIPv4Masquerade: false", "enableIPv4Masquerade: true"), want: list("masq4=true b:1:1", "routing=tunnel a:1:1")},
		{name: "extraConfig wins", files: list("extraConfig: {enable-ipv4-masquerade: \"false\"}\nenableIPv4Masquerade: true"), want: list("masq4=false a:1:15")},
		{name: "the ip-masq-agent", files: list("bpf: {masquerade: true}\nkubeProxyReplacement: true\nipMasqAgent:\n  enabled: true\n  config: {nonMasqueradeCIDRs: [172.16.0.0/12]}"),
			want: list("except=[172.16.0.0/12] a:5:12", "linkLocal=false;", "!cilium-")},
		{name: "a key of the agent", files: list("routingMode: tunnel\nenable-ipv4-masquerade: false\nmtu: 1400"), want: list("masq4=true;", "key-ignored a:2:1", `write "MTU"`)},
		{name: "in a parent chart", files: list("cilium:\n  tunnelProtocol: geneve"), want: list("tunnel=geneve a:2:3")},
		{name: "in Flux", files: list(flux), want: list("tunnel=geneve a:6:5")},
		{name: "in k3s", files: list(k3s), want: list("tunnel=geneve a:6:5")},
		{name: "another chart", files: list("replicaCount: 2\nimage: {tag: v1}"), refused: true, want: list("not in a known format")},
	})
}

// A rendering is a spec, and parts of a target's output or error.
type rendering struct {
	name, target, spec string
	want               []string
}

func renderAll(t *testing.T, cases []rendering) {
	for _, r := range cases {
		t.Run(r.name, func(t *testing.T) {
			out, err := render(r.target, load(t, r.spec))
			if err != nil {
				out = "refused: " + err.Error()
			}
			holds(t, out, r.want...)
		})
	}
}

func TestRenderCilium(t *testing.T) {
	const blocks, enis = office + "pods:\n  dataplane: cilium\n  cidrs: 10.244.0.0/16\n  ", publicVPC + "pods:\n  dataplane: cilium\n  addresses: aws-eni\n  "
	renderAll(t, []rendering{
		{"masquerade is written out", "cilium", enis, list("enableIPv4Masquerade: true", "enableIPv6Masquerade: false", "egressMasqueradeInterfaces: eth+ en+", "mode: eni")},
		{"and so is its absence", "cilium-config", enis + "masquerade: false", list(`enable-ipv4-masquerade: "false"`, `enable-bpf-masquerade: "false"`, "!interfaces")},
		{"native routing is told its range", "cilium", blocks + "routing: direct", list("ipv4NativeRoutingCIDR: 10.244.0.0/16", "autoDirectNodeRoutes: true")},
		{"one wider range", "cilium", blocks + "masquerade: {except: 10.0.0.0/8}", list("ipv4NativeRoutingCIDR: 10.0.0.0/8", "!nonMasqueradeCIDRs")},
		{"several ranges need the agent", "cilium-config", blocks + "masquerade: {except: 192.168.0.0/16}",
			list(`enable-ip-masq-agent: "true"`, `enable-bpf-masquerade: "true"`, `enable-node-port: "true"`, "name: ip-masq-agent", "- 192.168.0.0/16")},
		{"the MTU is the link's", "cilium", blocks + "mtu: 1400", list("MTU: 1450")},
		{"blocks skip the Services", "cilium-config", blocks + "\nservices: {cidrs: 10.244.0.0/17}", list("cluster-pool-ipv4-cidr: 10.244.128.0/17\n")},
		{"options come last", "cilium-config", blocks + "options: {enable-ipv4-masquerade: no, debug: true}", list("enable-policy: never\n  debug: \"true\"\n  enable-ipv4-masquerade: \"false\"\n")},
		{"text stays text", "cilium", blocks + `options: {labels: "a\nipam: {mode: eni}"}`, list("extraConfig:\n  labels: |-\n    a\n    ipam: {mode: eni}\n")},
		{"options that stop the agent", "cilium", enis + "masquerade: false\n  options: {enable-bpf-masquerade: true}", list("refused:", "agent stops", "masquerade is off in both families")},
		{"a key that cannot be", "cilium-config", blocks + `options: {"a b": c}`, list("refused:", "cannot be a ConfigMap's key")},
		{"cross-subnet", "cilium", blocks + "routing: cross-subnet", list("refused: a:8:3: cilium cannot express routing: cross-subnet")},
		{"always towards the nodes", "cilium", blocks + "masquerade: {always: 10.0.0.0/25}", list("refused:", "cilium spares 10.0.0.0/24")},
		{"another dataplane", "cilium", office + "pods: {dataplane: calico, cidrs: 10.244.0.0/16}", list("refused:", "cannot express dataplane calico")},
		{"pools that differ", "cilium", blocks + "\nnodes: [{name: x}, {name: y, pods: {masquerade: false}}]", list("refused:", `"x" and "y" differ`, "--pool")},
	})
}
