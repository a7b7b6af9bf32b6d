//go:build e2e && linux

package kubernetes_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const podPort = 8080

// Each has IPv4 first.
var (
	outsideAddresses = []string{"203.0.113.10", "2001:db8:113::10"}
	clusterIPs       = []string{"10.96.0.80", "fd96::80"}
)

func (s *site) addOutside(t *testing.T) {
	s.outside = sandbox.NewHost(t, "outside")
	sandbox.Wire(s.outside, "eth0", s.hub, "wan")
	s.hub.Address("wan", "203.0.113.1/24", "2001:db8:113::1/64")
	s.outside.Address("eth0", outsideAddresses[0]+"/24", outsideAddresses[1]+"/64")
	s.outside.Route("10.99.0.0/24", "203.0.113.1")
	s.outside.Route("fd99::/64", "2001:db8:113::1")
	s.outside.Echo(podPort)
}

func render(t *testing.T, h *sandbox.Host, spec string, flags ...string) string {
	t.Helper()
	return h.Run(append([]string{sandbox.Plumbline(t), "render", "kubernetes", writeFile(t, t.TempDir()+"/cluster.yaml", spec)}, flags...)...)
}

// install applies the manifests just as they are rendered.
func (s *site) install(t *testing.T, spec string, flags ...string) {
	t.Helper()
	s.kubectl(t, render(t, s.hub, spec, flags...), "apply", "--server-side", "--validate=strict", "-f", "-")
}

// agent returns the process of the node's agent, or 0.
func (n *node) agent() int { return processWith("NODE_NAME=" + n.name) }

// agentLog returns the log of the node's latest agent.
func (n *node) agentLog() (latest string) {
	files, _ := filepath.Glob(n.path("/var/log/pods/kube-system_plumbline-*/agent/*.log")) // the pattern is good
	for _, file := range files {
		text, _ := os.ReadFile(file)       // it may have gone with its pod
		latest = max(latest, string(text)) // a log starts with its time
	}
	return latest
}

// awaitRoute waits until the node has a route of ours to the block, or until it has none.
func (n *node) awaitRoute(t *testing.T, block string, want bool) {
	t.Helper()
	await(t, fmt.Sprintf("the route of %s to %s", n.name, block), func() error {
		if route := n.Run("ip", "route", "show", "exact", block, "proto", "112"); (route != "") != want {
			return fmt.Errorf("it is %q", route)
		}
		return nil
	})
}

func nodeObject(name, address string, podCIDRs ...string) object {
	return object{
		"metadata": object{"name": name, "labels": object{"kubernetes.io/os": "none"}}, "spec": object{"podCIDRs": podCIDRs},
		"status": object{"addresses": []object{{"type": "InternalIP", "address": address}}},
	}
}

// joinWithAWaitingPod starts a node as a cloud would: marked NetworkUnavailable, with an IPv4
// InternalIP alone, and with a pod bound to it whose very first act is to dial out, once.
func (s *site) joinWithAWaitingPod(t *testing.T) {
	var listener *net.TCPListener
	s.outside.Must(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: 81})
		return err
	})
	defer listener.Close()
	s.create(t, "/api/v1/nodes", object{
		"metadata": object{"name": s.n2.name, "labels": object{"plumbline.cni/pool": "edge"}},
		"status": object{
			"conditions":  []object{{"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"}},
			"allocatable": object{"pods": "110", "cpu": "1", "memory": "1Gi"}, // the kubelet admits by these before it writes its own
		},
	})
	s.n2.createPod(t, "b", "sh", "-c", `for to in "$@"; do /bin/busybox nc -w 60 $to 81; done; exec /bin/busybox sleep 2147483647`,
		"sh", outsideAddresses[0], outsideAddresses[1])
	s.n2.startKubelet()
	must(t, listener.SetDeadline(time.Now().Add(patience)))
	for _, want := range s.n2.addresses {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatalf("the new node's first pod did not get out as %s: %v: %q", want, err, s.warnings("b"))
		}
		if seen := conn.RemoteAddr().(*net.TCPAddr).IP.String(); seen != want {
			t.Errorf("the new node's first pod was seen as %s, not %s", seen, want)
		}
		must(t, conn.Close())
	}
	s.b = s.awaitPod(t, "b")
}

type nodeState struct {
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct{ PodCIDRs []string }
	Status   struct {
		Conditions []struct{ Type, Status string }
	}
}

func (c *controlPlane) awaitLabels(t *testing.T, name string, want map[string]string) (have nodeState) {
	t.Helper()
	await(t, "the labels of "+name, func() error {
		have = nodeState{}
		err := c.get("/api/v1/nodes/"+name, &have)
		for key, value := range want {
			if got := have.Metadata.Labels["plumbline.cni/"+key]; got != value {
				err = errors.Join(err, fmt.Errorf("%s is %q, not %q", key, got, value))
			}
		}
		return err
	})
	return have
}

func (s *site) testNodes(t *testing.T) {
	var hashes []string
	for n, mtu := range map[*node]string{s.n1: "1450", s.n2: "1400"} {
		have := s.awaitLabels(t, n.name, map[string]string{
			"ready": "true", "hairpin": "true", "families": "ipv4-ipv6", "masquerade-ipv4": "true", "masquerade-ipv6": "true", "mtu": mtu,
		})
		hashes = append(hashes, have.Metadata.Labels["plumbline.cni/settings"])
		if !slices.Contains(have.Status.Conditions, struct{ Type, Status string }{"NetworkUnavailable", "False"}) {
			t.Errorf("%s has the conditions %v", n.name, have.Status.Conditions)
		}
		if got := have.Metadata.Annotations["plumbline.cni/addresses"]; got != strings.Join(n.addresses, ",") {
			t.Errorf("%s gives its addresses as %q", n.name, got)
		}
	}
	if hashes[0] == hashes[1] || slices.Contains(hashes, "") {
		t.Errorf("two pools with unlike settings have the hashes %q", hashes)
	}
	if lo := s.a.Link("lo"); lo.Attrs().Flags&net.FlagUp == 0 {
		t.Error("the loopback plugin left lo down")
	}
}

// awaitSeen waits for a connection to get through, and returns the source that the far end saw.
func awaitSeen(t *testing.T, from *sandbox.Host, to string) (seen netip.Addr) {
	t.Helper()
	await(t, from.Name()+" to reach "+to, func() (err error) {
		if from.Blocked("tcp", at(to)) { // it gives up sooner
			return errors.New("no answer")
		}
		seen, err = from.Probe("tcp", at(to))
		return err
	})
	return seen
}

func (s *site) testPodToPod(t *testing.T) {
	for family := range 2 {
		for from, to := range map[*pod]*pod{s.a: s.b, s.b: s.a} {
			if seen := awaitSeen(t, from.Host, to.addresses[family].String()); seen != from.addresses[family] {
				t.Errorf("%s sees %s as %s", to.name, from.name, seen)
			}
		}
		awaitSeen(t, s.n1.Host, s.b.addresses[family].String())
	}
}

func (s *site) testServices(t *testing.T) {
	s.create(t, "/api/v1/namespaces/default/services", service("b", podPort, clusterIPs...))
	for family, ip := range clusterIPs {
		if seen := awaitSeen(t, s.a.Host, ip); seen != s.a.addresses[family] {
			t.Errorf("through %s, b sees a as %s", ip, seen)
		}
		awaitSeen(t, s.n1.Host, ip)
		if seen := awaitSeen(t, s.b.Host, ip); seen == s.b.addresses[family] {
			t.Errorf("through %s, b sees itself under its own address", ip)
		}
	}
}

func (s *site) testFalseClaims(t *testing.T) {
	theirs := s.awaitLabels(t, s.n2.name, nil).Spec.PodCIDRs
	for name, c := range map[string]struct{ block, says string }{
		"stray": {"203.0.113.0/24", "outside pods.cidrs"},
		"thief": {theirs[0], "overlaps"},
	} {
		s.create(t, "/api/v1/nodes", nodeObject(name, "10.99.0.200", c.block))
		await(t, "an Event about "+name, func() error {
			events := s.warnings(name)
			if len(events) != 1 || !strings.HasPrefix(events[0], "ClaimRefused: ") || !strings.Contains(events[0], c.says) {
				return fmt.Errorf("it has %q", events)
			}
			return nil
		})
		await(t, "n1 to refuse "+name, logged(s.n1, "node="+name))
	}
	if entries := s.n1.Run("bridge", "fdb", "show", "dev", "plumbline.vx"); strings.Contains(entries, "10.99.0.200") {
		t.Errorf("a refused Node is in the tunnel:\n%s", entries)
	}
	awaitSeen(t, s.a.Host, s.b.addresses[0].String())
	awaitSeen(t, s.a.Host, outsideAddresses[0])
}

func logged(n *node, text string) func() error {
	return func() error {
		if !strings.Contains(n.agentLog(), text) {
			return fmt.Errorf("its log lacks %q", text)
		}
		return nil
	}
}

func (s *site) testRights(t *testing.T) {
	token, err := os.ReadFile(fmt.Sprintf("/proc/%d/root/var/run/secrets/kubernetes.io/serviceaccount/token", s.n1.agent()))
	must(t, err)
	label := func(key string) object { return object{"metadata": object{"labels": object{key: "x"}}} }
	for _, c := range []struct {
		method, path string
		body         object
		refusal      string
	}{
		{http.MethodGet, "/api/v1/secrets", nil, "403"},
		{http.MethodGet, "/api/v1/pods", nil, "403"},
		{http.MethodDelete, "/api/v1/nodes/n1", nil, "403"},
		{http.MethodPatch, "/api/v1/nodes/n1", object{"spec": object{"unschedulable": true}}, "403"},
		{http.MethodPatch, "/api/v1/nodes/n2/status", label("plumbline.cni/ready"), "only its own Node"},
		{http.MethodPatch, "/api/v1/nodes/n1/status", label("node-restriction.kubernetes.io/trusted"), "only labels that start with"},
		{http.MethodPatch, "/api/v1/nodes/n1/status", object{"metadata": object{"labels": object{"kubernetes.io/os": nil}}}, "only labels that start with"},
	} {
		if err := s.request(string(token), c.method, c.path+"?dryRun=All", c.body, nil); err == nil || !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s %s as the agent: %v, want %q", c.method, c.path, err, c.refusal)
		}
	}
	if strings.Contains(s.n1.agentLog(), string(token)) {
		t.Error("the agent logged its token")
	}
}

func (s *site) testReload(t *testing.T) {
	before := s.n1.agent()
	s.install(t, strings.Replace(clusterSpec, "pods:\n", "pods:\n  masquerade: {ipv6: false}\n", 1), "--force")
	s.awaitLabels(t, s.n1.name, map[string]string{"ready": "true", "masquerade-ipv4": "true", "masquerade-ipv6": "false"})
	if !s.a.Blocked("tcp", at(outsideAddresses[1])) {
		t.Error("IPv6 still gets an answer from where no route leads back to pods")
	}
	if s.n1.agent() != before {
		t.Error("the agent was restarted for it")
	}
	s.install(t, clusterSpec)
	s.awaitLabels(t, s.n1.name, map[string]string{"masquerade-ipv6": "true"})
}
