//go:build linux

package agent_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const (
	policySpec = "apiVersion: plumbline/v1\npods: {addresses: node-blocks, cidrs: [10.244.0.0/16], networkPolicy: true}\n"
	// The database takes only the web pod, and the web pod may dial only the database's named port.
	shopPolicies = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: db, namespace: shop}
spec:
  podSelector: {matchLabels: {app: db}}
  ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Egress]
  egress: [{to: [{podSelector: {matchLabels: {app: db}}}], ports: [{port: sql}]}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: of-no-account}}
`
)

func shop(more ...string) string {
	var text strings.Builder
	text.WriteString(shopPolicies)
	for _, name := range []string{"db", "web", "other"} {
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: shop, uid: first, labels: {app: %[1]s}},"+
			" spec: {containers: [{ports: [{name: sql, containerPort: %d}]}]}}\n", name, podPort)
	}
	return text.String() + strings.Join(more, "")
}

func (n *node) policyFlags() []string {
	return []string{"--members", n.write("members.yaml", memberA), "--manifests", n.path("manifests.yaml")}
}

func (n *node) runtime() *sandbox.Runtime {
	list, err := os.ReadFile(n.path(cniFile))
	must(n.t, err)
	return n.Runtime(string(list), n.path("bin"))
}

type shopPod struct {
	*sandbox.Host
	conf      *libcni.RuntimeConf
	echo      netip.AddrPort
	addresses []netip.Addr
}

// addShopPod starts a pod that listens before it has a network.
func (n *node) addShopPod(name, uid string, ports ...sandbox.PortMapping) (*shopPod, error) {
	p := &shopPod{Host: sandbox.NewPod(n.t, "pod"+name)}
	p.Echo(podPort)
	p.conf = sandbox.Attachment(p.Host, ports...)
	p.conf.Args = [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", "shop"}, {"K8S_POD_NAME", name}, {"K8S_POD_UID", uid}}
	result, err := n.runtime().Add(p.conf)
	if err == nil {
		p.addresses = sandbox.Addresses(result)
		p.echo = netip.AddrPortFrom(p.addresses[0], podPort)
	}
	return p, err
}

func (n *node) shopPod(name string, ports ...sandbox.PortMapping) *shopPod {
	n.t.Helper()
	p, err := n.addShopPod(name, "first", ports...)
	must(n.t, err)
	return p
}

func (n *node) mustWait(name, uid, why string) {
	n.t.Helper()
	p, err := n.addShopPod(name, uid)
	if failure, ok := errors.AsType[*types.Error](err); !ok || failure.Code != types.ErrTryAgainLater || !strings.Contains(failure.Msg, why) {
		n.t.Fatalf("ADD of %q gave %v; want try again, as %s", name, err, why)
	}
	if n.runtime().Check(p.conf) == nil {
		n.t.Errorf("CHECK attached %q, which ADD would not", name)
	}
}

func blocked(t *testing.T, from *sandbox.Host, to netip.AddrPort) {
	t.Helper()
	if !from.Blocked("tcp", to) {
		t.Fatalf("%s reaches %s", from.Name(), to)
	}
}

func TestPolicyHoldsFromADDAndWithoutTheAgent(t *testing.T) {
	s := newSite(t)
	n := s.node(policySpec)
	n.Echo(podPort)
	n.write("manifests.yaml", shop())
	n.up(n.policyFlags()...)
	n.awaitMetric(`capability{name="network-policy"}`, 1)
	other, web := n.shopPod("other"), n.shopPod("web")
	db := n.shopPod("db", sandbox.PortMapping{HostPort: hostPort, ContainerPort: podPort, Protocol: "tcp"})
	holds := func() {
		t.Helper()
		blocked(t, other.Host, db.echo)
		blocked(t, web.Host, other.echo)
		reaches(t, web.Host, db.echo)
		reaches(t, other.Host, routerEcho)
	}
	holds()
	reaches(t, web.Host, n.mapped())
	reaches(t, db.Host, n.mapped())
	reaches(t, n.Host, db.echo)
	reaches(t, n.Host, netip.MustParseAddrPort("127.0.0.1:8080"))
	blocked(t, s.router, n.mapped())
	blocked(t, web.Host, netip.AddrPortFrom(n.address, podPort))

	// What the node sends in another's name is not the node's.
	n.Must(func() error {
		dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IP{198, 51, 100, 7}}, Control: func(_, _ string, c syscall.RawConn) (err error) {
			return errors.Join(c.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_TRANSPARENT, 1) }), err)
		}}
		for to, want := range map[*shopPod]error{other: nil, db: syscall.EPERM} {
			conn, err := dialer.Dial("udp4", to.echo.String())
			if err != nil {
				return err
			}
			if _, err = conn.Write([]byte("?")); !errors.Is(err, want) {
				t.Errorf("a proxy's packet to %s: %v, want %v", to.Name(), err, want)
			}
			_ = conn.Close()
		}
		return nil
	})

	// Another network's pods are not policy's business.
	side := sandbox.NewPod(t, "side")
	_, err := n.Runtime(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "side", "plugins": [{"type": "plumbline-cni", "cidrs": ["172.26.0.0/24"], "stateDir": %q}]}`,
		n.path("state")), n.path("bin")).Add(sandbox.Attachment(side))
	must(t, err)
	reaches(t, side, routerEcho)

	n.agent.Stop(syscall.SIGKILL)
	holds()
	n.mustWait("db", "first", "no agent answers")
	must(t, n.runtime().Check(db.conf))

	// With the rules flushed too, the next call closes every pod until the agent is back.
	n.flush()
	n.flushPolicy()
	n.mustWait("db", "first", "no agent answers")
	blocked(t, other.Host, db.echo)
	reaches(t, n.Host, db.echo)
	n.up(n.policyFlags()...)
	holds()

	n.flushPolicy()
	db = n.shopPod("db")
	holds()

	n.write("spec.yaml", blocksSpec)
	awaitBlocked(t, other.Host, db.echo, false)
	n.awaitMetric(`capability{name="network-policy"}`, 0)
	n.write("spec.yaml", policySpec)
	n.awaitMetric(`capability{name="network-policy"}`, 1)
	holds()
}

func (n *node) flushPolicy() {
	n.Must(func() error { return nft.Apply(nft.Table{Family: nft.Inet, Name: datapath.PolicyTable}) })
}

func TestBadManifests(t *testing.T) {
	n := newSite(t).node(policySpec)
	n.write("manifests.yaml", shop())
	n.up(n.policyFlags()...)
	db, web := n.shopPod("db"), n.shopPod("web")

	// The ADD that follows a change at once already has it.
	n.write("manifests.yaml", shop(`---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: typo, namespace: shop}
spec:
  podSelector: {matchLabels: {app: other}}
  ingress: [{form: [{podSelector: {}}]}]
`))
	other := n.shopPod("other")
	blocked(t, db.Host, other.echo)
	reaches(t, other.Host, routerEcho)
	reaches(t, web.Host, db.echo)
	n.agent.AwaitLine("cannot read a NetworkPolicy", "shop/typo", "manifests.yaml:", "form")
	n.awaitMetric("policies_invalid", 1)
	n.awaitStatus("/readyz", http.StatusOK)

	n.write("manifests.yaml", "kind: [")
	n.mustWait("db", "first", "manifests.yaml:")
	n.awaitMetric(`failing{part="policies"}`, 1)
	blocked(t, other.Host, db.echo)
	n.mustWait("", "", "K8S_POD_NAME")

	n.write("manifests.yaml", shop())
	awaitBlocked(t, db.Host, other.echo, false)
	n.awaitMetric("policies_invalid", 0)
	n.awaitMetric("pods", 3)
}

// The namespace outlives its pod here, so that its sockets send what matches the old entries.
func TestAReusedAddressInheritsNoConnection(t *testing.T) {
	n := newSite(t).node("apiVersion: plumbline/v1\npods: {addresses: node-local, cidrs: [10.244.0.0/24, 'fd00:244::/64'], networkPolicy: true}\n")
	n.write("manifests.yaml", shop())
	n.up("--members", n.write("members.yaml", "[]"), "--manifests", n.path("manifests.yaml"))
	db, web, stays := n.shopPod("db"), n.shopPod("web"), n.shopPod("web")
	dial := func(from *shopPod) (conns []*sandbox.Conn) {
		for _, a := range db.addresses {
			conn, err := from.Dial("tcp", netip.AddrPortFrom(a, podPort))
			must(t, err)
			_, err = conn.Seen()
			must(t, err)
			conns = append(conns, conn)
		}
		return conns
	}
	old, kept := dial(web), dial(stays)
	if len(old) != 2 {
		t.Fatalf("the database has the addresses %v", db.addresses)
	}

	must(t, n.runtime().Del(web.conf))
	web.conf.Args[2][1] = "other"
	web.conf.Args = append(web.conf.Args, [2]string{"IP", fmt.Sprintf("%s,%s", web.addresses[0], web.addresses[1])})
	// From here on the database lets nobody in, so only an entry that was kept carries a connection.
	n.write("manifests.yaml", strings.Replace(shop(), "ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]", "ingress: []", 1))
	result, err := n.runtime().Add(web.conf)
	must(t, err)
	if got := sandbox.Addresses(result); !slices.Equal(got, web.addresses) {
		t.Fatalf("the next pod has %v, want %v", got, web.addresses)
	}
	for i, conn := range old {
		_, err := kept[i].Seen()
		must(t, err)
		if !conn.Cut() {
			t.Errorf("the next pod goes on with the connection to %s", db.addresses[i])
		}
	}
}

func TestAPodWaitsForItsOwnObject(t *testing.T) {
	n := newSite(t).node(policySpec)
	n.write("manifests.yaml", shop())
	n.up(n.policyFlags()...)
	if _, err := n.addShopPod("db", "second"); err == nil || !strings.Contains(err.Error(), `no Pod "shop/db" with the UID "second"`) {
		t.Fatalf("a pod that was made again got its forerunner's policy: %v", err)
	}
	if n.veth() != nil {
		t.Error("its veth is left")
	}
}

func TestPolicyIsNeverSilentlyAbsent(t *testing.T) {
	s := newSite(t)
	nodeUp := func(n *node) sandbox.Result {
		return n.Exec(sandbox.Command{Args: append([]string{sandbox.Plumbline(t), "node", "up", n.path("spec.yaml")}, n.command().Args[5:]...)})
	}
	const local = "apiVersion: plumbline/v1\npods: {addresses: node-local, cidrs: [10.244.0.0/24], networkPolicy: true"
	for spec, want := range map[string]string{local + ", link: bridge}": "needs link: routed", local + "}\norchestrator: nomad": "Nomad has no NetworkPolicy"} {
		if got := nodeUp(s.node(spec)); got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%s\ngave %+v", spec, got)
		}
	}
	n := s.node(local + "}")
	if got := nodeUp(n); got.Code != 0 || !strings.Contains(got.Stdout+got.Stderr, "pods start only while `plumbline agent` runs") {
		t.Fatalf("%+v", got)
	}
	n.mustWait("db", "first", "no agent answers")
	n.start("--members", n.write("members.yaml", "[]"))
	n.agent.AwaitLine("no way to learn of the policies")
	n.awaitStatus("/readyz", http.StatusServiceUnavailable)
}

func TestNodeDownRemovesPolicy(t *testing.T) {
	n := newSite(t).node(policySpec)
	n.write("manifests.yaml", shop())
	n.up(n.policyFlags()...)
	n.agent.Stop(syscall.SIGTERM)
	if said := n.Run(append([]string{sandbox.Plumbline(t), "node", "down"}, n.command().Args[5:]...)...); !strings.Contains(said, datapath.PolicyTable) {
		t.Errorf("the policy table is not among what was removed:\n%s", said)
	}
	if left, err := os.ReadDir(n.path("run")); err == nil {
		t.Errorf("the run directory still holds %v", left)
	}
}

// The pods outgrow the first ENI, so the plan changes under those that have their policy.
func TestPolicyWithAllocatedENIAddresses(t *testing.T) {
	n := newCloud(t).launch(eniSpec("instanceType: t3.medium, "+brisk, "network: {provider: aws}", "pods: {networkPolicy: true, masquerade: false}"))
	n.write("manifests.yaml", shop())
	n.up(append(n.flags(), "--manifests", n.path("manifests.yaml"))...)
	pods := map[string]*shopPod{}
	for _, name := range []string{"web", "other", "other", "other", "other", "other", "db"} {
		sandbox.Await(t, "a pod", func() (err error) { pods[name], err = n.addShopPod(name, "first"); return err })
	}
	reaches(t, pods["web"].Host, pods["db"].echo)
	reaches(t, pods["db"].Host, vpcEcho)
	reaches(t, n.cloud.Router, pods["other"].echo)
	blocked(t, n.cloud.Router, pods["db"].echo)
	blocked(t, pods["other"].Host, pods["db"].echo)
	blocked(t, pods["web"].Host, vpcEcho)
}
