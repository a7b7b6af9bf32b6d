//go:build e2e && linux

package kubernetes_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// discover returns the values of node discover in a line, once it has exited with the code and said the words.
func discover(t *testing.T, h *sandbox.Host, env, args []string, code int, words string) string {
	t.Helper()
	result := h.Exec(sandbox.Command{Env: env, Args: append([]string{sandbox.Plumbline(t), "node", "discover", "-o", "json"}, args...)})
	var found struct{ IPFamily, ServiceCIDRs, ClusterDNS, NodeIP struct{ Value any } }
	said := result.Stdout + result.Stderr
	if json.Unmarshal([]byte(result.Stdout), &found) != nil || result.Code != code || !strings.Contains(result.Stderr, words) ||
		strings.Contains(said, tokenOf("")) || strings.Contains(said, "k8s-aws-v1") {
		t.Errorf("want exit %d, %q and no token; got exit %d\n%s", code, words, result.Code, said)
	}
	return fmt.Sprint(found.IPFamily.Value, " ", found.ServiceCIDRs.Value, " ", found.ClusterDNS.Value, " ", found.NodeIP.Value)
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

// None of the ranges starts at .0 or ends in "::", and no DNS is at the tenth address.
func TestDiscovery(t *testing.T) {
	for name, test := range map[string]struct {
		services, dns, family, nodeIP string
		more                          func(*testing.T, *controlPlane, *sandbox.Host)
	}{
		"IPv4":       {"198.18.7.128/25", "198.18.7.153", "ipv4", "10.99.0.11", testFaults},
		"IPv6 only":  {"fd96:7::3:0/112", "fd96:7::3:53", "ipv6", "fd99::11", testEKSToken},
		"dual-stack": {"fd96::abc0:0/108,100.65.3.64/26", "fd96::abc0:35 100.65.3.99", "ipv6", "fd99::11 10.99.0.11", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startAPI(t, test.services, strings.Fields(test.dns)...)
			node, h, _ := c.join(t)
			as := func(user string) []string { return []string{"--kubeconfig", c.kubeconfig(t, user)} }
			rest := fmt.Sprintf("[%s] [%s]", test.dns, test.nodeIP)

			wantText(t, "as a node", discover(t, h, nil, as(node), 0, ""), test.family+" <nil> "+rest)
			for _, user := range []string{admin, kubeProxy} {
				wantText(t, "as "+user, discover(t, h, nil, as(user), 0, ""),
					fmt.Sprintf("%s [%s] %s", test.family, strings.ReplaceAll(test.services, ",", " "), rest))
			}
			wantText(t, "from the certificate", discover(t, h, nil, as(stranger), 1, "403 Forbidden"),
				fmt.Sprintf("%s <nil> <nil> [%s]", test.family, strings.Fields(test.nodeIP)[0]))
			if test.more != nil {
				test.more(t, c, h)
			}
		})
	}
}

func testFaults(t *testing.T, c *controlPlane, h *sandbox.Host) {
	own := []string{"--kubeconfig", c.kubeconfig(t, "n1")}
	discover(t, h, nil, append(own, "--cluster-dns", "198.18.7.138"), 0, "the cluster says 198.18.7.153")
	discover(t, h, nil, []string{"--kubeconfig", c.kubeconfig(t, "nobody")}, 1, "401 Unauthorized")
	other := httptest.NewTLSServer(nil)
	defer other.Close()
	wrongCA := base64.StdEncoding.EncodeToString(pemOf(other))
	wantText(t, "with a wrong CA", discover(t, h, nil, []string{"--apiserver-endpoint", c.url, "--b64-cluster-ca", wrongCA}, 1, "does not verify"),
		"<nil> <nil> <nil> <nil>")
	c.remove(t, "/api/v1/namespaces/kube-system/services/kube-dns")
	discover(t, h, nil, own, 1, "no Service kube-dns")
	c.server.Stop(os.Kill)
	discover(t, h, nil, own, 1, "is unreachable")
}

func pemOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// testEKSToken has the API server ask a webhook about tokens, as EKS's asks aws-iam-authenticator.
func testEKSToken(t *testing.T, c *controlPlane, h *sandbox.Host) {
	ca, err := os.ReadFile(c.ca)
	must(t, err)
	aws := h.AWS(map[string]string{"mac": h.Link("eth0").Attrs().HardwareAddr.String()},
		func(int) (int, any) { return sandbox.EKSCluster(c.url, ca, c.services) })
	var webhook *httptest.Server
	c.hub.Must(func() error {
		webhook = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var review struct{ Spec struct{ Token string } }
			valid := json.NewDecoder(r.Body).Decode(&review) == nil && aws.VerifyToken(review.Spec.Token, "shop") == nil
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, encode(object{"apiVersion": "authentication.k8s.io/v1beta1", "kind": "TokenReview", "status": object{
				"authenticated": valid, "user": object{"username": "system:node:n1", "groups": []string{"system:nodes"}},
			}}))
		}))
		return nil
	})
	t.Cleanup(webhook.Close)
	c.server.Stop(os.Kill)
	c.args = append(c.args, "--authentication-token-webhook-config-file", writeFile(t, c.dir+"/webhook.conf", encode(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "webhook",
		"contexts": []object{{"name": "webhook", "context": object{"cluster": "webhook"}}},
		"clusters": []object{{"name": "webhook", "cluster": object{"server": webhook.URL, "certificate-authority-data": pemOf(webhook)}}},
	})))
	c.startServer(t)

	access := []string{"--apiserver-endpoint", c.url, "--b64-cluster-ca", base64.StdEncoding.EncodeToString(ca)}
	wantText(t, "with an EKS token", discover(t, h, aws.Env(), append(access, "--cluster-name", "shop"), 0, ""), "ipv6 <nil> [fd96:7::3:53] [fd99::11]")
	root := t.TempDir()
	h.Run("install", "-D", writeFile(t, root+"/script", "#!/bin/sh\necho \"$@\"\n"), root+"/etc/eks/bootstrap.sh")
	result := h.Exec(sandbox.Command{Env: aws.Env(), Args: append([]string{sandbox.Plumbline(t), "eks", "bootstrap", "--root", root, "shop"}, access...)})
	if !strings.HasSuffix(result.Stderr, "--ip-family ipv6 --dns-cluster-ip fd96:7::3:53\n") || len(aws.Described()) > 0 {
		t.Errorf("after %d calls to EKS, bootstrap.sh got: %s", len(aws.Described()), result.Stderr)
	}
	discover(t, h, aws.Env(), append(access, "--cluster-name", "another"), 1, "401 Unauthorized")
}

// testHandOver takes a new node whose second NIC holds the default route. The agent plays its other dataplane.
func (c *cluster) testHandOver(t *testing.T) {
	var n *node
	// This runs once the node has stopped. A later rollout would wait for it.
	t.Cleanup(func() {
		if n != nil {
			c.remove(t, "/api/v1/nodes/"+n.name)
			c.remove(t, "/api/v1/namespaces/kube-system/pods?gracePeriodSeconds=0&fieldSelector=spec.nodeName="+n.name)
		}
	})
	n = c.addNode(t)
	storage := sandbox.NewHost(t, "storage")
	sandbox.Wire(n.Host, "eth1", storage, "eth0")
	n.Address("eth1", "192.168.7.10/24", "fd00:7::10/64")
	n.Route("0.0.0.0/0", "192.168.7.1")
	n.Route("::/0", "fd00:7::1")
	awaitNode := func(maxPods string, internalIPs ...string) {
		await(t, fmt.Sprint("a Node at ", internalIPs), func() error {
			var have struct {
				Status struct {
					Addresses []struct{ Type, Address string }
					Capacity  struct{ Pods string }
				}
			}
			err := c.get("/api/v1/nodes/"+n.name, &have)
			var got []string
			for _, a := range have.Status.Addresses {
				if a.Type == "InternalIP" {
					got = append(got, a.Address)
				}
			}
			if err == nil && (!slices.Equal(got, internalIPs) || have.Status.Capacity.Pods != maxPods) {
				err = fmt.Errorf("it has %+v", have.Status)
			}
			return err
		})
	}
	unpinned := n.startKubelet()
	awaitNode("110", "192.168.7.10")
	unpinned.Stop(os.Kill)

	// No flag names a kubeconfig or a directory: these are where kubeadm's packages have them.
	kubeconfig, err := os.ReadFile(c.kubeconfig(t, n.name))
	must(t, err)
	writeFile(t, n.path("/etc/kubernetes/kubelet.conf"), string(kubeconfig))
	writeFile(t, n.path("/etc/default/kubelet"), "KUBELET_EXTRA_ARGS=\"--v=1\"\n")
	n.Run(n.command(sandbox.Plumbline(t), "node", "up", writeFile(t, t.TempDir()+"/spec.yaml", `apiVersion: plumbline/v1
network: {subnets: [{name: lan, cidrs: [10.99.0.0/24, "fd99::/64"]}]}
nodes: [{maxPods: 42}]
pods: {dataplane: calico, alongside: multus, cidrs: [10.244.0.0/16, "fd44::/56"]}
`))...)
	n.startKubelet(strings.Fields(n.Run(n.command("sh", "-c", `. /etc/default/kubelet; echo "$KUBELET_EXTRA_ARGS"`)...))...)
	awaitNode("42", n.addresses...)

	n.createPod(t, "resolver")
	text, err := os.ReadFile(c.awaitPod(t, "resolver").path("/etc/resolv.conf"))
	must(t, err)
	if want := "nameserver " + dns4 + "\nnameserver " + dns6 + "\n"; !strings.Contains(string(text), want) || strings.Count(string(text), "nameserver") != 2 {
		t.Errorf("the pod's resolv.conf is:\n%s", text)
	}
}
