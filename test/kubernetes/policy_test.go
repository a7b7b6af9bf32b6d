//go:build e2e && linux

package kubernetes_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const policiesOfX = "/apis/networking.k8s.io/v1/namespaces/x/networkpolicies"

// withPods is the cluster's spec with more lines under pods.
func withPods(lines string) string {
	return strings.Replace(clusterSpec, "\npods:\n", "\npods:\n"+lines, 1)
}

// A party is a row or a column of the matrix.
type party struct {
	*sandbox.Host
	name, namespace string
	addresses       []netip.Addr
	// node is a pod's.
	node *sandbox.Host
	// behind is the pod that a Service leads to.
	behind *party
}

// A cell is one probe. Behind a Service, its to is the pod.
type cell struct {
	from, to *party
	dialed   netip.Addr
	family   int
	protocol string
	port     uint16
}

type matrix struct {
	*site
	pods, senders, receivers []*party
}

// testPolicy turns policy on in the running cluster, and at the end off again.
func (s *site) testPolicy(t *testing.T) {
	m := &matrix{site: s}
	switchTo := func(lines, policy string, masquerade bool) {
		s.install(t, withPods(lines), "--force")
		for _, n := range []*node{s.n1, s.n2} {
			on := fmt.Sprint(masquerade)
			s.awaitLabels(t, n.name, map[string]string{"ready": "true", "network-policy": policy, "masquerade-ipv4": on, "masquerade-ipv6": on})
		}
	}
	defer switchTo("", "", true)
	switchTo("  networkPolicy: true\n", "true", true)
	m.startPods(t)
	m.addOthers(t)
	for _, masquerade := range []bool{true, false} {
		switchTo(fmt.Sprintf("  networkPolicy: true\n  masquerade: %t\n", masquerade), "true", masquerade)
		for _, c := range policyCases {
			t.Run(fmt.Sprintf("masquerade %t: %s", masquerade, c.name), func(t *testing.T) {
				m.setPolicies(t, c.specs...)
				m.await(t, c.allows)
			})
		}
		m.setPolicies(t)
		for family, address := range outsideAddresses {
			if seen := awaitSeen(t, m.pods[0].Host, address); (seen != m.pods[0].addresses[family]) != masquerade {
				t.Errorf("with masquerade %t, the pod is seen as %s", masquerade, seen)
			}
		}
	}
	t.Run("labels change", m.testLabels)
	t.Run("a policy that only the API server can read", m.testBadPolicy)
	m.setPolicies(t)
}

// startPods has x/a and y/a dial out as their first act, just after a policy has closed x.
func (m *matrix) startPods(t *testing.T) {
	var ports []object
	for _, name := range []string{"tcp-80", "tcp-81", "udp-80", "udp-81"} {
		ports = append(ports, object{"name": name, "protocol": strings.ToUpper(name[:3]), "containerPort": 80 + int(name[5]-'0')})
	}
	namespaces, listeners := []string{"x", "y", "z"}, map[string]*net.TCPListener{}
	for _, ns := range namespaces {
		m.create(t, "/api/v1/namespaces", object{"metadata": object{"name": ns, "labels": object{"ns": ns}}})
		await(t, "the service account", func() error { return m.get("/api/v1/namespaces/"+ns+"/serviceaccounts/default", nil) })
		m.outside.Must(func() (err error) { listeners[ns], err = net.ListenTCP("tcp", nil); return err })
		defer listeners[ns].Close()
	}
	m.setPolicies(t, "podSelector: {}, policyTypes: [Egress]")
	for i := range 9 {
		ns, label, n := namespaces[i/3], "abc"[i%3:][:1], []*node{m.n1, m.n2}[i%2]
		dial := fmt.Sprintf("/bin/busybox env -i /bin/busybox nc -w 60 %s %d & exec /bin/busybox sleep 2147483647",
			outsideAddresses[0], listeners[ns].Addr().(*net.TCPAddr).Port)
		m.create(t, "/api/v1/namespaces/"+ns+"/pods", object{
			"metadata": object{"name": ns + label, "labels": object{"pod": label}},
			"spec": object{"nodeName": n.name, "terminationGracePeriodSeconds": 0, "containers": []object{{
				"name": "main", "image": busyboxImage, "imagePullPolicy": "Never", "ports": ports,
				"env": []object{{"name": "TEST_POD", "value": ns + label}}, "command": []string{"/bin/busybox", "sh", "-c", dial},
			}}},
		})
		m.pods = append(m.pods, &party{name: ns + "/" + label, namespace: ns, node: n.Host})
	}
	for _, p := range m.pods {
		running := m.awaitPodIn(t, p.namespace, strings.Replace(p.name, "/", "", 1))
		p.Host, p.addresses = running.Host, running.addresses
		p.Echo(80)
		p.Echo(81)
	}
	for ns, limit := range map[string]time.Duration{"x": 300 * time.Millisecond, "y": patience} {
		must(t, listeners[ns].SetDeadline(time.Now().Add(limit)))
		conn, err := listeners[ns].Accept()
		if err == nil {
			must(t, conn.Close())
		}
		if (err != nil) != (ns == "x") {
			t.Errorf("the first connection from %s: %v", ns, err)
		}
	}
}

// addOthers adds the outside, with routes to pods, a Service in front of x/a, and x/a's node.
func (m *matrix) addOthers(t *testing.T) {
	for _, n := range []*node{m.n1, m.n2} {
		for family, block := range m.awaitLabels(t, n.name, nil).Spec.PodCIDRs {
			m.hub.Route(block, n.addresses[family])
			m.outside.Route(block, []string{"203.0.113.1", "2001:db8:113::1"}[family])
		}
	}
	addresses := func(texts ...string) []netip.Addr {
		return []netip.Addr{netip.MustParseAddr(texts[0]), netip.MustParseAddr(texts[1])}
	}
	outside := &party{Host: m.outside, name: "outside", addresses: addresses(outsideAddresses...)}
	outside.Echo(80)
	outside.Echo(81)

	ips := []string{"10.96.0.81", "fd96::81"}
	front := service("front", 0, ips...)
	var ports []object
	for _, name := range []string{"tcp-80", "tcp-81", "udp-80", "udp-81"} {
		ports = append(ports, object{"name": name, "protocol": strings.ToUpper(name[:3]), "port": 1080 + int(name[5]-'0'), "targetPort": name})
	}
	front["spec"].(object)["ports"], front["spec"].(object)["selector"] = ports, object{"pod": "a"}
	m.create(t, "/api/v1/namespaces/x/services", front)
	m.senders = slices.Concat(m.pods[:9], []*party{outside, {Host: m.n1.Host, name: "n1"}})
	m.receivers = slices.Concat(m.pods[:9], []*party{outside, {addresses: addresses(ips...), behind: m.pods[0]}})
}

func (m *matrix) setPolicies(t *testing.T, specs ...string) {
	t.Helper()
	m.remove(t, policiesOfX)
	for i, text := range specs {
		var spec object
		must(t, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(text, "\t", " ")+"}"), &spec))
		m.create(t, policiesOfX+"?fieldValidation=Strict", object{"metadata": object{"name": fmt.Sprint("p", i)}, "spec": spec})
	}
}

func (m *matrix) cells() (all []cell) {
	for _, from := range m.senders {
		for _, to := range m.receivers {
			if from.node == nil && to.node == nil || from.is("n1") && to.node != from.Host {
				continue
			}
			for i := range 8 {
				c := cell{from: from, to: to, dialed: to.addresses[i/4], family: i / 4, protocol: []string{"tcp", "udp"}[i/2%2], port: 80 + uint16(i%2)}
				if to.behind != nil {
					c.to = to.behind
				}
				all = append(all, c)
			}
		}
	}
	return all
}

// await probes every cell at once, until one whole round is as expected.
func (m *matrix) await(t *testing.T, allows func(cell) bool) {
	t.Helper()
	cells := m.cells()
	await(t, "the matrix", func() error {
		wrong := make([]error, len(cells))
		var probes sync.WaitGroup
		for i, c := range cells {
			probes.Go(func() {
				to, want := netip.AddrPortFrom(c.dialed, c.port), c.from == c.to || c.from.Host == c.to.node || allows(c)
				if c.dialed != c.to.addresses[c.family] {
					to = netip.AddrPortFrom(c.dialed, 1000+c.port)
				}
				// A busy machine answers late, and a UDP probe may draw the port of a flow that an earlier case let in.
				for range map[bool]int{true: 6, false: 2}[want] {
					if c.from.Blocked(c.protocol, to) != want {
						return
					}
				}
				wrong[i] = fmt.Errorf("%s to %s at %s/%s: passes is %t", c.from.name, c.to.name, to, c.protocol, !want)
			})
		}
		probes.Wait()
		if wrong = slices.DeleteFunc(wrong, func(err error) bool { return err == nil }); len(wrong) > 0 {
			t.Logf("%d of %d cells differ, such as %v", len(wrong), len(cells), wrong[0])
		}
		return errors.Join(wrong...)
	})
}

func (m *matrix) testLabels(t *testing.T) {
	label := func(path string) {
		must(t, m.request(tokenOf(admin), http.MethodPatch, "/api/v1/namespaces/"+path, object{"metadata": object{"labels": object{"new": "yes"}}}, nil))
	}
	const selector = "{matchLabels: {new: 'yes'}}"
	m.setPolicies(t, "podSelector: "+selector+", ingress: [{from: [{namespaceSelector: "+selector+"}, {podSelector: "+selector+"}]}]")
	label("x/pods/xa")
	m.await(t, only(func(cell) bool { return false }))
	label("z")
	label("x/pods/xb")
	m.await(t, func(c cell) bool { return !c.to.is("x/a", "x/b") || c.from.namespace == "z" || c.from.is("x/a", "x/b") })
}

// testBadPolicy uses a range with leading zeros, which some programs read as octal.
func (m *matrix) testBadPolicy(t *testing.T) {
	m.setPolicies(t, "podSelector: {matchLabels: {pod: b}}, ingress: [{from: [{namespaceSelector: {matchLabels: {ns: z}}}]}]")
	m.create(t, policiesOfX, object{"metadata": object{"name": "octal"}, "spec": object{
		"podSelector": object{"matchLabels": object{"pod": "a"}}, "ingress": []object{{"from": []object{{"ipBlock": object{"cidr": "010.0.0.0/8"}}}}},
	}})
	m.await(t, func(c cell) bool { return !c.to.is("x/a") && (!c.to.is("x/b") || c.from.namespace == "z") })
	await(t, "the agent to name it", logged(m.n1, "policy=x/octal"))
}
