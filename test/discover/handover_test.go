//go:build linux

package discover_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	ours   = "pods: {cidrs: [10.244.0.0/16]}\n"
	calico = "pods: {dataplane: calico, alongside: multus, cidrs: [10.244.0.0/16]}\n" + subnet
	dropIn = "kubelet/50-plumbline.conf"
)

func (m *machine) node(verb string, args ...string) []string {
	return append([]string{
		"node", verb, "--state-dir", m.dir + "/state", "--run-dir", m.dir + "/run", "--cni-conf-dir", m.dir + "/conf", "--cni-bin-dir", m.dir + "/bin",
	}, args...)
}

func (m *machine) up(args ...string) []string {
	return m.node("up", append(args, "--kubelet-dir", m.dir+"/kubelet")...)
}

// wantFile ignores white space.
func (m *machine) wantFile(name string, parts ...string) {
	m.t.Helper()
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	if text := m.read(name); slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(squeeze(text), squeeze(p)) }) {
		m.t.Errorf("want %q in %s, which is:\n%s", parts, name, text)
	}
}

func TestAnotherDataplaneGetsOnlyTheKubeletsSettings(t *testing.T) {
	m := newMachine(t)
	m.secondNIC()
	spec, access := m.spec(calico), m.kubeconfig(m.serve(ipv4Cluster))
	if r := m.run(m.up(spec, access, "--dry-run"), 0); !strings.Contains(r.Stdout, "--node-ip=10.0.1.10") || m.read("kubelet") != "absent" {
		t.Errorf("the dry run said:\n%s", r.Stdout)
	}
	m.run(m.up(spec, access), 0)
	m.wantFile(dropIn, `"kind": "KubeletConfiguration", "clusterDNS": ["172.29.8.153"], "maxPods": 110}`)
	m.wantFile("kubelet/kubelet.env", `KUBELET_EXTRA_ARGS="--config-dir=`+m.dir+`/kubelet --node-ip=10.0.1.10"`)
	for _, dir := range []string{"state", "run", "conf", "bin"} {
		m.wantFile(dir, "absent")
	}
	// With nobody to ask, what was learned stays.
	for _, again := range [][]string{m.up(spec, access), m.up(spec)} {
		if r := m.run(again, 0); r.Stdout != "nothing changed\n" {
			t.Errorf("a second run said %q", r.Stdout)
		}
	}
	m.run(m.up(m.spec(calico+"nodes: [{nodeIP: unpinned}]")), 0)
	m.wantFile("kubelet/kubelet.env", `/kubelet"`)

	m.run(m.node("down", "--kubelet-dir", m.dir+"/kubelet"), 0)
	if left, err := os.ReadDir(m.dir + "/kubelet"); err != nil || len(left) > 0 {
		t.Errorf("node down left %v, %v", left, err)
	}
}

func TestOurDataplaneNeedsNoAPIServer(t *testing.T) {
	m := newMachine(t)
	m.run(m.up(m.spec(ours), "--pod-cidr=10.244.3.0/27"), 0, "the kubelet is told no clusterDNS")
	m.wantFile(dropIn, `"KubeletConfiguration", "maxPods": 31}`)
	m.wantFile("conf/10-plumbline.conflist", "plumbline-cni")
}

func TestNoKubeletIsToldUnlessItsDirectoryIsGivenToo(t *testing.T) {
	m := newMachine(t)
	a := m.serve(ipv4Cluster)
	if r := m.run(m.node("up", m.spec(calico), m.kubeconfig(a)), 0, "--kubelet-dir"); r.Stdout != "nothing changed\n" || a.calls.Load() > 0 {
		t.Errorf("it said %q, after %d requests", r.Stdout, a.calls.Load())
	}
	m.run(m.up(m.spec("orchestrator: nomad")), 0)
	m.wantFile("kubelet", "absent")
}

func TestTheUsersOwnKubeletFlagsStayAndWin(t *testing.T) {
	m := newMachine(t)
	const theirs = "HTTPS_PROXY=http://me:" + token + "@proxy\nKUBELET_EXTRA_ARGS='--v=2 --cluster-dns 10.96.0.10'\n"
	path := m.write("default/kubelet", theirs)
	must(t, os.Chmod(path, 0o600))
	args := m.up(m.spec(calico), m.kubeconfig(m.serve(ipv4Cluster)), "--kubelet-env-file", path)
	m.run(append(args, "--dry-run"), 0, "--cluster-dns in "+path, "the cluster says 172.29.8.153")
	m.run(args, 0, "restarted")
	m.wantFile("default/kubelet", token, "--node-ip=10.0.1.10 --v=2 --cluster-dns 10.96.0.10'")
	m.run(m.node("down", "--kubelet-dir", m.dir+"/kubelet", "--kubelet-env-file", path), 0)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || m.read("default/kubelet") != theirs {
		t.Errorf("after node down it is %v, %v:\n%s", info, err, m.read("default/kubelet"))
	}

	m.write("default/kubelet", "KUBELET_EXTRA_ARGS=--node-ip=fd00:1::10\n")
	m.run(append(args, "--node-ip=10.0.1.10"), 0, "nodeIP is fd00:1::10, not 10.0.1.10")
	m.wantFile("default/kubelet", "/kubelet --node-ip=fd00:1::10")
}

func TestNothingIsAppliedIfTheKubeletCannotBeTold(t *testing.T) {
	m := newMachine(t)
	must(t, os.MkdirAll(filepath.Join(m.dir, dropIn), 0o755))
	m.run(m.up(m.spec(ours)), 2, "it is a directory", "--kubelet-dir")
	m.secondNIC()
	m.run(m.up(m.spec(ours+"network: {provider: metal}")), 1, "ambiguous", "ens5", "eth0")
	for _, name := range []string{"state", "conf", "kubelet/kubelet.env"} {
		m.wantFile(name, "absent")
	}
}

func TestAStandInPodRangeIsNotApplied(t *testing.T) {
	m := newMachine(t)
	m.run(m.node("up", m.spec("pods: {cidrs: unknown}")), 2, "spec.yaml:2:8: the pods' ranges are unknown", "give pods.cidrs")
	m.wantFile("state", "absent")
}
