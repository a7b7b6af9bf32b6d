package formats

import "testing"

// cniList has its first plugin on line 2.
func cniList(plugins string) string {
	return `{"cniVersion": "1.0.0", "name": "net", "plugins": [` + "\n" + plugins + "]}"
}

const (
	hostLocal = `"ipam": {"type": "host-local", "subnet": "10.244.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}`
	portmap   = `, {"type": "portmap", "capabilities": {"portMappings": true}}`
)

func bridgeList(keys string) string {
	return cniList(`{"type": "bridge", ` + keys + ", " + hostLocal + "}" + portmap)
}

func TestReadCNIFiles(t *testing.T) {
	const gateway = `"isGateway": true, "ipMasq": true`
	readAll(t, []reading{
		{name: "a bridge", files: list(office, bridgeList(gateway)), want: list("link=bridge", "cidrs=[10.244.1.0/24] b:2", "warning hairpin-off", "pod internet ipv4: delivered", "!error")},
		{name: "ipMasq is off by default", files: list(office, bridgeList(`"isGateway": true`)), want: list("masq4=false", "pod internet ipv4: dropped")},
		{name: "keys in any case", files: list(bridgeList(`"ISGATEWAY": true, "ipmasq": true, "HairpinMode": true, "mtu": 1400`)), want: list("hairpin=true", "masq4=true", "mtu=1400", "!key-ignored")},
		{name: "a key that it ignores", files: list(bridgeList(gateway + `, "hairpin": true`)), want: list("hairpin=false", `key-ignored a:2:55`, `write "hairpinMode"`)},
		{name: "ptp in a .conf", files: list(`{"cniVersion": "0.3.1", "name": "n", "type": "ptp", "ipMasq": true, ` + hostLocal + "}"), want: list("link=routed", "hairpin=true", "No plugin in a maps ports")},
		{name: "no gateway", files: list(bridgeList(`"ipMasq": true`)), want: list("addresses=unknown", "not the bridge's gateway", "!error")},
		{name: "DHCP", files: list(cniList(`{"type": "bridge", "isGateway": true, "ipam": {"type": "dhcp"}}`)), want: list("addresses=unknown", "!error")},
		{name: "on Kubernetes, one range tells little", files: list(spec+"orchestrator: kubernetes", bridgeList(gateway)), want: list("addresses=unknown", "one node's range", "!error")},
		{name: "a block of the cluster's range", files: list(spec+"pods: {dataplane: kubenet, cidrs: 10.244.0.0/16}", bridgeList(`"isGateway": true, "mtu": 1400`)),
			want: list("cidrs=[10.244.0.0/16]", "dataplane=kubenet", "masq4=true", "mtu=1400", "orchestrator=kubernetes")},
		{name: "ours", files: list(cniList(`{"type": "plumbline-cni", "cidrs": ["10.9.0.0/24", "fd00:9::/64"], "masquerade": {"except": ["192.168.0.0/16"]}}`)),
			want: list("dataplane=plumbline", "hairpin=true;", "except=[192.168.0.0/16] a:2:83", "masq6=true", "!error")},
		{name: "ours, managed", files: list(cniList(`{"type": "plumbline-cni", "managed": true}`)), want: list("addresses=unknown", "only points at the plan")},
		{name: "and beside its spec", files: list(office+"pods: {cidrs: 10.244.0.0/16}", cniList(`{"type": "plumbline-cni", "managed": true}`)), want: list("pod pod ipv4: delivered")},
		{name: "Calico", files: list(cniList(`{"type": "calico", "mtu": 1440, "policy": {"type": "k8s", "k8s_auth_token": "hunter2"}}` + portmap)),
			want: list("dataplane=calico", "mtu=1440", "policy=true", "addresses=unknown", "!hunter2")},
		{name: "Flannel", files: list(spec+"pods: {cidrs: 10.244.0.0/16}", cniList(`{"type": "flannel", "delegate": {"hairpinMode": true}}`)), want: list("dataplane=flannel", "hairpin=true b:2", "routing=tunnel")},
		{name: "the VPC CNI", files: list(cniList(`{"type": "aws-cni", "mtu": "9001"}, {"type": "egress-cni"}`)), want: list("addresses=aws-eni", "mtu=9001", "masq4=unknown")},
		{name: "Multus", files: list(`{"cniVersion": "0.3.1", "name": "m", "type": "multus", "delegates": [` + cniList(`{"type": "calico"}`) + "]}"), want: list("alongside=[multus]", "dataplane=calico")},
		{name: "an unknown plugin", files: list(cniList(`{"type": "macvlan"}`)), want: list("dataplane=other", `"macvlan"`, "!error")},
		{name: "a misspelt plugin", files: list(cniList(`{"type": "Bridge"}`)), want: list("config-unread a:2:2", `is not "bridge"`)},
		{name: "a directory", files: list("99-lo.conf>"+`{"name": "lo", "type": "loopback"}`, "20-b.conf>"+bridgeList(gateway), "10-a.conf>"+cniList(`{"type": "cilium-cni"}`)),
			want: list("dataplane=cilium", "10-a.conf, which sorts first, and not that of 20-b.conf")},
		{name: "a placeholder", files: list(cniList(`{"type": "ptp", "ipam": {"type": "host-local", "ranges": [[{"subnet": "SUBNET"}]]}}`)), refused: true, want: list("a:2:71", "unrendered template")},
		{name: "a key that ours refuses", files: list(cniList(`{"type": "plumbline-cni", "cidrs": "10.9.0.0/24", "hairpn": false}`)), refused: true, want: list(`did you mean "hairpin"`)},
		{name: "no type", files: list(cniList(`{"bridge": "cni0"}`)), refused: true, want: list("a:2:1: a CNI plugin has no type")},
	})
}

func TestRenderCNIAndNFT(t *testing.T) {
	renderAll(t, []rendering{
		{"masquerade is written out", "cni", nomadPods, list(`"type": "plumbline-cni"`, `"ipv4": true`, `"linkLocal": true`, `"portMappings": true`)},
		{"a chain", "cni", nomadPods + `chain: [{type: tuning, sysctl: {a: "\"}"}}]`, list(`"type": "tuning"`, `"a": "\"}"`)},
		{"a bad chain", "cni", nomadPods + "chain: [{type: ../sh}]", list("refused:", "type cannot be")},
		{"the reference plugins", "cni", nomadPods + "dataplane: nomad-bridge", list(`"type": "bridge"`, `"ipMasq": true`, `"hairpinMode": false`)},
		{"blocks", "cni", office + "pods: {cidrs: 10.244.0.0/16}", list("refused:", "cni cannot express addresses: node-blocks", "node up")},
		{"rules", "nft", nomadPods + "masquerade: {except: 192.168.0.0/16}", list("delete table inet plumbline\n", "192.168.0.0/16", "masquerade", "!examples")},
		{"a node's own", "nft", office + "pods: {cidrs: 10.244.0.0/16}", list("10.244.0.0/24", "are examples")},
		{"another's rules", "nft", office + "pods: {dataplane: calico, cidrs: 10.244.0.0/16}", list("refused:", "writes its own")},
	})
}
