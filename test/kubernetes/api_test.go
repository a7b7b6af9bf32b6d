//go:build e2e && linux

package kubernetes_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// The hub's addresses.
const (
	hub4 = "10.99.0.1"
	hub6 = "fd99::1"
)

// The users of the API server. Each node, n1 to n9, is one too.
const (
	admin     = "admin"
	kubeProxy = "kube-proxy"
	// stranger is known to the server, and may do nothing.
	stranger = "stranger"
)

func tokenOf(user string) string { return "secret-of-" + user }

// A controlPlane is etcd and an API server, on a hub of their own.
type controlPlane struct {
	hub *sandbox.Host
	// url is in the family of the first service range. ca is the path of the certificate to trust.
	url, ca  string
	services string

	t       *testing.T
	dir     string
	args    []string
	server  *sandbox.Daemon
	client  *http.Client
	members int
}

// startAPI starts a control plane with service ranges such as "10.96.0.0/16,fd96::/108",
// and a kube-dns Service at the addresses, if any are given.
func startAPI(t *testing.T, services string, dns ...string) *controlPlane {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "cluster") //nolint:usetesting // in memory, as etcd waits for each write
	must(t, err)
	address := hub4
	if first, _, _ := strings.Cut(services, ","); netip.MustParsePrefix(first).Addr().Is6() {
		address = hub6
	}
	c := &controlPlane{
		t: t, dir: dir, services: services, hub: sandbox.NewHost(t, "hub"),
		url: "https://" + net.JoinHostPort(address, "6443"), ca: filepath.Join(dir, "apiserver.crt"),
	}
	c.hub.Bridge("hub")
	c.hub.Address("hub", hub4+"/24", hub6+"/64")
	c.hub.Forward()

	const etcd = "http://127.0.0.1:2379"
	start(c.hub, "etcd", "etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd)
	key := c.writeSigningKey()
	c.args = []string{
		"kube-apiserver", "--etcd-servers", etcd, "--cert-dir", dir, "--bind-address", "::", "--advertise-address", address,
		"--service-cluster-ip-range", services, "--token-auth-file", c.writeTokens(),
		"--authorization-mode", "Node,RBAC", "--enable-admission-plugins", "NodeRestriction", "--allow-privileged",
		"--service-account-key-file", key, "--service-account-signing-key-file", key,
		"--service-account-issuer", "https://kubernetes.default.svc", "--kubelet-preferred-address-types", "InternalIP",
	}
	c.startServer(t)
	if len(dns) > 0 {
		c.create(t, "/api/v1/namespaces/kube-system/services", service("kube-dns", 53, dns...))
	}
	return c
}

// startServer also brings the API server back, after c.server.Stop.
func (c *controlPlane) startServer(t *testing.T) {
	t.Helper()
	c.server = start(c.hub, "kube-apiserver", c.args...)
	roots := x509.NewCertPool()
	await(t, "the API server's certificate", func() error {
		if text, err := os.ReadFile(c.ca); err != nil || strings.Count(string(text), "END CERTIFICATE") < 2 || !roots.AppendCertsFromPEM(text) {
			return fmt.Errorf("%s is not complete", c.ca)
		}
		return nil
	})
	c.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = c.hub.Do(func() (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
				return err
			})
			return conn, err
		},
	}}
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default/services/kubernetes"} {
		await(t, path, func() error { return c.get(path, nil) })
	}
}

func (c *controlPlane) writeSigningKey() string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(c.t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(c.t, err)
	return writeFile(c.t, c.dir+"/sa.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
}

func (c *controlPlane) writeTokens() string {
	lines := []string{
		tokenOf(admin) + ",admin,admin,system:masters",
		tokenOf(kubeProxy) + ",system:kube-proxy,proxy",
		tokenOf(stranger) + ",stranger,stranger",
	}
	for i := 1; i <= 9; i++ {
		name := fmt.Sprint("n", i)
		lines = append(lines, fmt.Sprintf("%s,system:node:%s,%[2]s,system:nodes", tokenOf(name), name))
	}
	return writeFile(c.t, c.dir+"/tokens.csv", strings.Join(lines, "\n")+"\n")
}

// kubeconfig writes a user's kubeconfig where every node sees it, and returns its path.
func (c *controlPlane) kubeconfig(t *testing.T, user string) string {
	t.Helper()
	ca, err := os.ReadFile(c.ca)
	must(t, err)
	return writeFile(t, filepath.Join(c.t.TempDir(), user+".conf"), encode(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"contexts": []object{{"name": "test", "context": object{"cluster": "test", "user": user}}},
		"clusters": []object{{"name": "test", "cluster": object{"server": c.url, "certificate-authority-data": ca}}},
		"users":    []object{{"name": user, "user": object{"token": tokenOf(user)}}},
	}))
}

// join wires a new machine to the hub. The first is n1, with 10.99.0.11 and fd99::11 on eth0, and default routes there.
func (c *controlPlane) join(t *testing.T) (name string, h *sandbox.Host, addresses []string) {
	t.Helper()
	c.members++
	name, addresses = fmt.Sprint("n", c.members), []string{fmt.Sprint("10.99.0.1", c.members), fmt.Sprint("fd99::1", c.members)}
	h = sandbox.NewHost(t, name)
	sandbox.Wire(h, "eth0", c.hub, name)
	c.hub.Bridge("hub", name)
	h.Address("eth0", addresses[0]+"/24", addresses[1]+"/64")
	h.Route("0.0.0.0/0", hub4)
	h.Route("::/0", hub6)
	return name, h, addresses
}

// An object is JSON for the API server.
type object = map[string]any

func encode(o object) string {
	text, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// service selects the pods whose label app is its name.
func service(name string, port int, clusterIPs ...string) object {
	policy := "SingleStack"
	if len(clusterIPs) > 1 {
		policy = "RequireDualStack"
	}
	return object{"metadata": object{"name": name}, "spec": object{
		"selector": object{"app": name}, "ports": []object{{"port": port}},
		"ipFamilyPolicy": policy, "clusterIP": clusterIPs[0], "clusterIPs": clusterIPs,
	}}
}

// request decodes the answer into out, unless that is nil. A PATCH is a merge patch.
func (c *controlPlane) request(token, method, path string, body object, out any) error {
	var content io.Reader
	if body != nil {
		content = strings.NewReader(encode(body))
	}
	request, err := http.NewRequest(method, c.url+path, content)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	case out == nil:
		return nil
	}
	return json.Unmarshal(answer, out)
}

func (c *controlPlane) get(path string, out any) error {
	return c.request(tokenOf(admin), http.MethodGet, path, nil, out)
}

func (c *controlPlane) create(t *testing.T, path string, o object) {
	t.Helper()
	must(t, c.request(tokenOf(admin), http.MethodPost, path, o, nil))
}

func (c *controlPlane) remove(t *testing.T, path string) {
	t.Helper()
	must(t, c.request(tokenOf(admin), http.MethodDelete, path, nil, nil))
}

// kubectl runs as the admin, and must succeed.
func (c *controlPlane) kubectl(t *testing.T, stdin string, args ...string) {
	t.Helper()
	result := c.hub.Exec(sandbox.Command{
		Args: append([]string{"kubectl", "--kubeconfig", c.kubeconfig(t, admin)}, args...), Env: []string{"HOME=" + c.dir}, Stdin: stdin,
	})
	if result.Code != 0 {
		t.Fatalf("kubectl %s: %s%s", strings.Join(args, " "), result.Stdout, result.Stderr)
	}
}
