//go:build linux

package discover_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const nodeConfig = "etc/eks/nodeadm.d/plumbline.yaml"

func bootstrap(m *machine, words ...string) []string {
	return append([]string{"eks", "bootstrap", "--root", m.dir}, words...)
}

func (m *machine) recorder() string { return `echo working; printf '%s\n' "$@" >` + m.dir + "/called" }

func (m *machine) oldImage() { m.program("etc/eks/bootstrap.sh", m.recorder()) }

func (m *machine) al2023() {
	m.program("etc/eks/bootstrap.sh", "exit 1")
	m.program("usr/bin/nodeadm", m.recorder())
	m.write("etc/systemd/system/nodeadm-config.service", "")
	m.write("etc/systemd/system/nodeadm-run.service", "")
}

func (m *machine) wantCall(words ...string) {
	m.t.Helper()
	if got := strings.Split(strings.TrimSuffix(m.read("called"), "\n"), "\n"); !slices.Equal(got, words) {
		m.t.Errorf("the image's tool got\n%.30q, want\n%.30q", got, words)
	}
	_ = os.Remove(m.dir + "/called") // its absence is reported above
}

func TestBootstrapFillsInTheScriptsFlags(t *testing.T) {
	m := newMachine(t)
	m.oldImage()
	a := m.serve(ipv6Cluster)
	m.onEC2(func(int) (int, any) { return sandbox.EKSCluster(a.url, a.ca, "fd96::7:0/112") })
	access := []string{"--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64()}
	others := []string{"--kubelet-extra-args", "--node-labels=a=b --v='2'", "--use-max-pods", "false", "--vendor-flag", "x"}

	// With these alone, the script would take the cluster for IPv4.
	m.run(bootstrap(m, slices.Concat(access, []string{"shop"}, others)...), 0)
	m.wantCall(slices.Concat([]string{"shop"}, access, others, []string{"--ip-family", "ipv6", "--dns-cluster-ip", "fd96::7:53"})...)
	env := m.env
	m.env = append(m.env, "APISERVER_ENDPOINT="+a.url, "B64_CLUSTER_CA="+a.b64(), "IP_FAMILY=ipv4")
	m.run(bootstrap(m, "shop", "--ip-family=IPv6"), 0)
	m.wantCall("shop", "--ip-family", "IPv6", "--dns-cluster-ip", "fd96::7:53")
	if m.env = env; len(m.aws.Described()) > 0 {
		t.Error("EKS was asked, though the API answered")
	}

	whole := slices.Concat([]string{"shop"}, access, []string{"--ip-family", "ipv6", "--service-ipv6-cidr", "fd96::7:0/112", "--dns-cluster-ip", "fd96::7:53"})
	m.want(m.run(bootstrap(m, "shop", "-o", "json"), 0, "working"), "ipFamily ipv6", "clusterDNS [fd96::7:53]")
	m.wantCall(whole...)
	m.program("etc/eks/bootstrap.sh", "# Service Ipv6 Cidr must be provided\n"+m.recorder())
	m.run(bootstrap(m, whole[:5]...), 0)
	m.wantCall(whole...)
}

func TestBootstrapPassesAWholeCallOnAsItIs(t *testing.T) {
	m := newMachine(t)
	m.oldImage()
	m.onEC2(denied)
	a := m.serve(ipv4Cluster)
	for _, c := range []struct{ endpoint, warning, more string }{
		{a.url, "the cluster says 172.29.8.153", "--dns-cluster-ip 10.100.0.10,10.100.0.11 --ip-family ipv4 --service-ipv4-cidr 10.100.0.0/16"},
		{"https://127.0.0.1:1", "is unreachable", "--dns-cluster-ip fd00::a --service-ipv6-cidr fd00::/108"},
	} {
		words := slices.Concat([]string{"--b64-cluster-ca", a.b64(), "--apiserver-endpoint", c.endpoint}, strings.Fields(c.more), []string{"shop"})
		m.run(bootstrap(m, words...), 0, c.warning)
		m.wantCall(words...)
	}
	if len(m.aws.Described()) > 0 {
		t.Error("EKS was asked")
	}
	// A managed node group's call names no family, and must work when nothing answers.
	words := []string{"shop", "--b64-cluster-ca", a.b64(), "--apiserver-endpoint", "https://127.0.0.1:1", "--dns-cluster-ip", "10.100.0.10"}
	m.run(bootstrap(m, words...), 0, "is unreachable", "AWS denies")
	m.wantCall(words...)
}

func TestBootstrapWritesTheWholeNodeConfig(t *testing.T) {
	m := newMachine(t)
	m.al2023()
	a := m.serve(ipv6Cluster)
	m.onEC2(func(int) (int, any) { return sandbox.EKSCluster(a.url, a.ca, "fd96::7:0/112") })
	if r := m.run(bootstrap(m, "shop", "--dry-run"), 0); !strings.Contains(r.Stdout, "kind: NodeConfig") || m.read(nodeConfig)+m.read("called") != "absentabsent" {
		t.Errorf("the dry run said:\n%s", r.Stdout)
	}
	for _, flags := range [][]string{nil, {"--ip-family", "ipv6"}, {"--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64()}} {
		m.run(bootstrap(m, append(flags, "shop")...), 0)
		m.wantCall("init", "--config-source", "file://"+m.dir+"/"+nodeConfig)
		m.wantFile(nodeConfig, "name: shop", a.url, "certificateAuthority: "+a.b64(), "cidr: fd96::7:0/112", "fd96::7:53", "--node-ip=fd00:1::10")
	}
	m.wantFile("etc/systemd/system/nodeadm-config.service.d/50-plumbline.conf", "--skip run --config-source file:///"+nodeConfig)
	m.wantFile("etc/systemd/system/nodeadm-run.service.d/50-plumbline.conf", "--skip config")

	m.onEC2(denied, "user-data", "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: application/node.eks.aws\n\nkind: NodeConfig\n--b--\n")
	m.run(bootstrap(m, "shop", "--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64(), "--service-ipv6-cidr", "fd96::7:0/112",
		"--use-max-pods", "false", "--local-disks", "raid0", "--enable-docker-bridge", "true", "--kubelet-extra-args", "--node-labels=a=b --node-ip=::",
		"--containerd-config-file", m.write("containerd.toml", "version = 2\nsandbox_image = \"SANDBOX_IMAGE\"\n"),
	), 0, "the user data holds a NodeConfig", "--enable-docker-bridge has no effect")
	m.wantFile(nodeConfig, "maxPods: 110", "strategy: RAID0", "--node-labels=a=b", "version = 2")
	if text := m.read(nodeConfig); strings.Count(text, "--node-ip") != 1 || strings.Contains(text, "SANDBOX") {
		t.Errorf("the NodeConfig is:\n%s", text)
	}
}

func TestBootstrapInventsNoRangeForNodeadm(t *testing.T) {
	m := newMachine(t)
	m.al2023()
	m.onEC2(denied)
	a := m.serve(ipv4Cluster)
	words := []string{"shop", "--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64()}
	m.run(bootstrap(m, words...), 1, "AWS denies", "cannot discover the IPv4 service range", "--service-ipv4-cidr")
	m.wantFile(nodeConfig, "absent")
	m.wantFile("called", "absent")

	m.program("usr/bin/nodeadm", "echo broken >&2; exit 3")
	m.run(bootstrap(m, append(words, "--service-ipv4-cidr", "172.29.8.128/25")...), 2, "broken", "nodeadm failed: exit status 3")
	m.wantFile("etc/systemd/system/nodeadm-run.service.d", "absent")
}

func TestBootstrapKnowsALocalClusterByItsID(t *testing.T) {
	m := newMachine(t)
	m.oldImage()
	local := ipv4Cluster
	local.tokenFor = "an-id"
	a := m.serve(local)
	m.onEC2(func(int) (int, any) {
		return http.StatusOK, object{"cluster": object{
			"endpoint": a.url, "certificateAuthority": object{"data": a.ca}, "id": "an-id", "outpostConfig": object{"outpostArns": []string{"arn"}},
		}}
	})
	m.run(bootstrap(m, "shop"), 0)
	m.wantCall("shop", "--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64(), "--ip-family", "ipv4", "--dns-cluster-ip", "172.29.8.153",
		"--enable-local-outpost", "true", "--cluster-id", "an-id")
}

func TestBootstrapDoesNotCallItself(t *testing.T) {
	m := newMachine(t)
	a := m.serve(ipv4Cluster)
	m.onEC2(func(int) (int, any) { return sandbox.EKSCluster(a.url, a.ca, "172.29.8.128/25") })
	m.run(bootstrap(m, "shop"), 2, "no nodeadm, and no bootstrap.sh")
	m.program("etc/eks/bootstrap.sh", "mkdir "+m.dir+"/once && exec "+sandbox.Plumbline(t)+" eks bootstrap --root "+m.dir+` "$@"`)
	m.run(bootstrap(m, "shop"), 2, "which calls it")
}
