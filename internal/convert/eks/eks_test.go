package eks

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	call    = "#!/bin/bash\n/etc/eks/bootstrap.sh c "
	told    = call + "--b64-cluster-ca Y2E= --apiserver-endpoint https://e "
	config  = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
	joining = config + "spec:\n  cluster: {name: c, apiServerEndpoint: 'https://e', certificateAuthority: Y2E=, cidr: 192.168.0.0/16}\n"
	rocket  = "[settings.kubernetes]\ncluster-name = 'c'\napi-server = 'https://e'\ncluster-certificate = 'Y2E='\n"
)

// parts makes MIME of pairs of a type and a body. The first body starts on line 7.
func parts(boundary string, pairs ...string) string {
	var text strings.Builder
	text.WriteString("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"" + boundary + "\"\n\n")
	for i := 0; i < len(pairs); i += 2 {
		text.WriteString("--" + boundary + "\nContent-Type: " + pairs[i] + "\n\n" + pairs[i+1] + "\n")
	}
	return text.String() + "--" + boundary + "--\n"
}

func zipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, text)
	_ = w.Close() // a buffer takes all
	return packed.String()
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func booted(text string, a Around) (Node, cluster.Problems) {
	var problems cluster.Problems
	start := cluster.Pos{File: "f", Line: 1, Column: 1}
	u := newUserData(start, &problems)
	u.read(shell.Text{Body: text, Start: start})
	if b := u.boot(); b != nil {
		return b.node(a), problems
	}
	return Node{}, problems
}

// summary prints what is set, each thing with its line.
func summary(n Node) string {
	var out []string
	if dns := n.ClusterDNS; dns.Unknown {
		out = append(out, fmt.Sprintf("unknown@%d", dns.Pos.Line))
	} else if dns.IsSet() {
		out = append(out, fmt.Sprintf("%v@%d", dns.Values(), dns.Pos.Line))
	}
	if n.MaxPods.IsSet() {
		out = append(out, fmt.Sprintf("%d@%d", n.MaxPods.V, n.MaxPods.Pos.Line))
	}
	for _, r := range n.Remarks {
		out = append(out, fmt.Sprintf("%s@%d", r.Kind, r.Pos.Line))
	}
	return strings.Join(out, " ")
}

var (
	ipv4     = Around{VPC: prefixes.Must("192.168.0.0/16"), Family: cluster.IPv4}
	ipv6     = Around{VPC: prefixes.Must("100.64.0.0/16", "10.0.0.0/16"), Services: prefixes.Must("fd00:1::/108")}
	m5       = Around{InstanceType: "m5.large"}
	managed  = Around{InstanceType: "m5.large", Managed: true}
	nodeadm  = configMediaType
	script   = `text/x-shellscript; charset="us-ascii"`
	meanings = []struct {
		name, text string
		around     Around
		want       string
	}{
		{"asks", call, ipv6, ""},
		{"asks with only a CA", call + "--b64-cluster-ca Y2E= --service-ipv4-cidr 10.9.0.0/16", ipv4, ""},
		{"guesses beside 10/8", told, ipv6, "[172.20.0.10]@2"},
		{"guesses elsewhere", told, ipv4, "[10.100.0.10]@2"},
		{"guesses without a VPC", told, Around{Services: prefixes.Must("172.20.0.0/16")}, "[172.20.0.10]@2"},
		{"an empty CA is none", call + "--b64-cluster-ca '' --apiserver-endpoint https://e", ipv6, ""},
		{"a computed CA is one", call + `--b64-cluster-ca "$(aws eks x)" --apiserver-endpoint $URL`, ipv6, "[172.20.0.10]@2"},
		{"IPv6 range", told + "\\\n--service-ipv6-cidr fd00:1::/108", ipv6, "[fd00:1::a]@3"},
		{"IPv4 range by its text", told + "--service-ipv4-cidr 10.9.0.128/25", ipv4, "[10.9.0.10]@2"},
		{"range whose text takes no a", told + "--service-ipv6-cidr fd00::1000/116", ipv6, "unknown@2 node-wont-join@2"},
		{"given DNS", told + "--ip-family IPv6 \\\n--dns-cluster-ip fd00::a,fd00::b", ipv6, "[fd00::a fd00::b]@3"},
		{"computed DNS", told + "--dns-cluster-ip $(dig)", ipv6, "unknown@2"},
		{"computed flags", told + "$(cat flags)", ipv6, "unknown@2"},
		{"flags of an unset variable", told + "$EXTRA", ipv6, "[172.20.0.10]@2"},
		{"family alone", told + "--ip-family ipv6", ipv6, "unknown@2 node-wont-join@2"},
		{"family against range", told + "--ip-family ipv4 --service-ipv6-cidr fd00:1::/108", ipv6, "unknown@2 node-wont-join@2"},
		{"asks with the right family", call + "--ip-family ipv6", ipv6, ""},
		{"asks as IPv4", call + "--ip-family ipv4", ipv6, "[172.20.0.10]@2"},
		{"asks as IPv6", call + "--ip-family ipv6", ipv4, "unknown@2 node-wont-join@2"},
		{"exported", "export SERVICE_IPV6_CIDR=fd00:1::/108\n" + told, ipv6, "[fd00:1::a]@1"},
		{"not exported", "SERVICE_IPV6_CIDR=fd00:1::/108\n" + told, ipv6, "[172.20.0.10]@3 key-ignored@1"},
		{"a flag beats its variable", "export DNS_CLUSTER_IP=10.0.0.1\n" + told + "--dns-cluster-ip 10.0.0.2", ipv4, "[10.0.0.2]@3"},
		{"equals sign", told + "\\\n--service-ipv6-cidr=fd00:1::/108", ipv6, "[172.20.0.10]@2 key-ignored@3"},
		{"no value", call + "--ip-family", ipv4, "node-wont-join@2"},
		{"no name", "/etc/eks/bootstrap.sh", ipv4, "node-wont-join@1"},
		{"kubelet's flags", told + `--dns-cluster-ip 10.0.0.1 --kubelet-extra-args "--cluster-dns 10.0.0.2 --max-pods=58"`, m5, "[10.0.0.2]@2 58@2"},
		{"max pods by ENIs", call, m5, "29@2"},
		{"the kubelet's max pods", call + "--use-max-pods false", m5, "110@2"},
		{"branches that differ", "#!/bin/sh\nif x; then\n" + told + "\nelse\n" + call + "\nfi", ipv6, "unknown@7"},
		{"a namesake", "#!/bin/sh\n/opt/app/bootstrap.sh x", m5, ""},
		{"ours", "plumbline eks bootstrap c --b64-cluster-ca Y2E= --apiserver-endpoint https://e", ipv6, ""},
		{"ours, told", "plumbline eks bootstrap c --dns-cluster-ip=10.0.0.1", ipv6, "[10.0.0.1]@1"},
		{"CRLF", strings.ReplaceAll(told+"\\\n--dns-cluster-ip 10.0.0.1\n", "\n", "\r\n"), ipv4, "[10.0.0.1]@3"},

		{"NodeConfig", joining, m5, "[192.168.0.10]@4 29@1"},
		{"expression", joining + "  kubelet: {maxPodsExpression: '((default_enis -1) * (ips_per_eni - 1)) + 2'}", m5, "[192.168.0.10]@4 20@5"},
		{"more than arithmetic", joining + "  kubelet: {maxPodsExpression: 'max_pods < 30 ? 30 : max_pods'}", m5, "[192.168.0.10]@4"},
		{"partial", config + "spec: {kubelet: {config: {clusterDns: [10.0.0.1]}}}", m5, "key-ignored@3 node-wont-join@3"},
		{"partial and managed", config + "spec: {kubelet: {config: {maxPods: 5}}}", managed, "5@3"},
		{"merged", parts("B", nodeadm, config+"spec: {kubelet: {flags: [--max-pods=7], config: {clusterDNS: [10.0.0.1, 10.0.0.2]}}}", nodeadm, joining,
			nodeadm, config+"spec: {cluster: {cidr: ''}, kubelet: {flags: [--v=2], config: {maxPods: 9, clusterDNS: [10.0.0.3]}}}"), m5, "[10.0.0.3]@23 7@9"},
		{"first document", parts("B", nodeadm, joining+"---\n"+config+"spec: {cluster: {cidr: 10.9.0.0/16}}"), ipv4, "[192.168.0.10]@10 key-ignored@12"},
		{"packed part", parts("B", script, "echo", nodeadm, encoded(zipped(joining))), ipv4, "[192.168.0.10]@11"},
		{"gzip part", parts("B", nodeadm, zipped(joining)), ipv4, "[192.168.0.10]@7"},
		{"MIME with CRLF", strings.ReplaceAll(parts("//", script, "echo", script, told), "\n", "\r\n"), ipv6, "[172.20.0.10]@12"},
		{"mixed line ends", strings.Replace(parts("B", nodeadm, joining), "\n", "\r\n", 5), ipv4, "[192.168.0.10]@10"},
		{"nested", parts("B", `multipart/mixed; boundary="C"`, parts("C", nodeadm, joining, script, told)), ipv6, "[172.20.0.10]@22 key-ignored@13"},
		{"wrong type", parts("B", "text/yaml", joining), ipv4, "key-ignored@7"},
		{"drop-in", parts("B", nodeadm, joining, script, "#!/bin/bash\nA=10.0.0.1\ncat >/etc/eks/nodeadm.d/a.yaml <<E\n"+config+"spec: {kubelet: {config: {clusterDNS: [$A]}}}\nE"),
			ipv4, "[10.0.0.1]@20"},
		{"computed range", "#!/bin/bash\ncat >c <<E\n" + strings.Replace(joining, "192.168.0.0/16", "$(x)", 1) + "E\nnodeadm init -c file://c", ipv4, "unknown@6"},
		{"ours after a partial NodeConfig", parts("B", nodeadm, config, script, "plumbline eks bootstrap c"), ipv4, "node-wont-join@7"},
		{"cloud-config", "#cloud-config\nruncmd:\n- export B64_CLUSTER_CA=Y2E=\n\n- [/etc/eks/bootstrap.sh, c, --apiserver-endpoint, 'https://e']", ipv6, "[172.20.0.10]@5"},
		{"written by cloud-config", "#cloud-config\nwrite_files:\n- path: /s\n  content: " + encoded(told) + "\nruncmd: [/s]", ipv6, "[172.20.0.10]@4"},

		{"Bottlerocket asks", rocket, m5, "29@1"},
		{"Bottlerocket", rocket + "\"cluster-dns-ip\" = [\"10.0.0.1\", \"10.0.0.2\"]\nmax-pods = 7\n[settings.x]\nmax-pods = 8", m5, "[10.0.0.1 10.0.0.2]@5 7@6"},
		{"dotted TOML", "# c\n[settings]\nkubernetes = {cluster-dns-ip = '10.0.0.1'}", m5, "[10.0.0.1]@3 node-wont-join@1"},
	}
)

func TestMeanings(t *testing.T) {
	for _, tc := range meanings {
		if n, problems := booted(tc.text, tc.around); summary(n) != tc.want || problems != nil {
			t.Errorf("%s: got %q %v, want %q", tc.name, summary(n), problems, tc.want)
		}
	}
}

func TestProblems(t *testing.T) {
	whole := parts("B", nodeadm, joining)
	for text, want := range map[string]string{
		told + "--ip-family dual":                                   `f:2:90: --ip-family: unknown family "dual"`,
		told + "--dns-cluster-ip 10.0.0":                            "f:2:95: --dns-cluster-ip: expected an IP address",
		told + "--service-ipv4-cidr x":                              `f:2:98: --service-ipv4-cidr: "x" is not a CIDR`,
		call + "--b64-cluster-ca ${ca}":                             "f:2:42: nothing sets ${ca}: the file looks like an unrendered template",
		call + "--b64-cluster-ca {{ .CA }}":                         "f:2:42: the call of bootstrap.sh holds the gap of an unrendered template",
		"%{ if ipv6 ~}\n" + call:                                    "f:1:1: this line is the directive of an unrendered template",
		call + "'cut":                                               "f:2:25: invalid shell",
		whole[:len(whole)-20]:                                       "f:10:1: the MIME parts end without their closing boundary: the file is cut off",
		parts("B", nodeadm, "a: [\n"):                               "f:8:1: invalid YAML",
		parts("B", nodeadm, "kind: Other"):                          "f:7:1: this is meant for nodeadm, and is no NodeConfig",
		parts("B", nodeadm, encoded(zipped(joining)[:40])):          "f:7:1: the gzip data is cut off",
		parts("B", script, zipped(strings.Repeat("#", 17<<20))):     "f:7:1: the user data unpacks to more than the limit",
		strings.Replace(whole, "name: c", "name: '${n}'", 1):        "f:10:13: this value is the gap of an unrendered template",
		"Content-Type: multipart/mixed\n\n":                         "f:1:1: the MIME parts cannot be told apart",
		rocket + "max-pods = \n":                                    "f:5:12: invalid TOML",
		"<powershell>\n& Start-EKSBootstrap.ps1\n</powershell>\n\n": "f:1:1: this is the user data of a Windows node",
	} {
		if _, problems := booted(text, ipv4); len(problems) == 0 || !strings.HasPrefix(problems[0].Error(), want) {
			t.Errorf("got %v\nwant %s", problems, want)
		}
	}
}

func TestOtherFormatsAreLeftAlone(t *testing.T) {
	for _, text := range []string{
		"apiVersion: plumbline/v1\n# /etc/eks/bootstrap.sh\n",
		"kind: InstanceGroup\nspec:\n  content: |\n    #!/bin/sh\n    /etc/eks/bootstrap.sh c\n",
		`{"user_data": "/etc/eks/bootstrap.sh c"}`,
		"client {\n  hook = \"bootstrap.sh\"\n}\n",
		"spec:\n  userData: |\n    [settings.kubernetes]\n    Content-Type: multipart/mixed\n",
	} {
		if isUserData([]byte(text)) {
			t.Errorf("claimed:\n%s", text)
		}
	}
}

func TestUserDataInsideAnotherFile(t *testing.T) {
	const secret = "hunter2"
	at := cluster.Pos{File: "plan", Line: 40, Column: 3}
	for text, want := range map[string]string{
		encoded(zipped(parts("B", script, told+"--token="+secret))): "[172.20.0.10]@40 key-ignored@40",
		encoded(joining + "  x/" + secret + ": 1"):                  "[192.168.0.10]@40 key-ignored@40",
		encoded(told + "--dns-cluster-ip " + secret):                "unknown@40",
		encoded("#!/bin/sh\necho " + secret):                        "",
	} {
		if n := ReadUserData([]byte(text), at, ipv6); summary(n) != want || strings.Contains(fmt.Sprint(n), secret) {
			t.Errorf("got %q in %v, want %q and no secret", summary(n), n, want)
		}
	}
}

func TestWrittenConfigIsRead(t *testing.T) {
	text, err := NodeConfig{
		Name: "a: b\n---", Endpoint: "https://e", CA: "Y2E=", CIDR: netip.MustParsePrefix("fd00::/108"), Outpost: true, ID: "1",
		KubeletFlags: []string{"--max-pods=7"}, Containerd: "[a]\nb = 1\n", LocalStorage: "RAID0",
	}.YAML()
	if n, problems := booted(string(text), ipv6); err != nil || problems != nil || summary(n) != "[fd00::a]@10 7@15" {
		t.Errorf("got %q, %v, %v of\n%s", summary(n), err, problems, text)
	}
}

func FuzzUserData(f *testing.F) {
	for _, tc := range meanings {
		f.Add(tc.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, problems := booted(text, ipv6)
		places := []cluster.Pos{n.ClusterDNS.Pos, n.MaxPods.Pos}
		for _, p := range problems {
			places = append(places, p.Pos)
			if strings.ContainsAny(p.Error(), "\x1b\r\x00") {
				t.Errorf("%q can drive a terminal", p)
			}
		}
		for _, at := range places {
			if at.Line < 0 || at.Column < 0 {
				t.Errorf("%v is no place", at)
			}
		}
		for _, a := range n.ClusterDNS.Values() {
			if !a.IsValid() && problems == nil {
				t.Error("a DNS address is neither valid nor refused")
			}
		}
	})
}
