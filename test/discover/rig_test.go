//go:build linux

// Package discover_test runs node discover, the kubelet's hand-over and eks
// bootstrap in sealed namespaces, against mocks of the API server and of AWS.
package discover_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const token = "the-nodes-secret"

// A machine has 10.0.1.10 and fd00:1::10 on ens5, which holds the default routes.
type machine struct {
	*sandbox.Host
	t      *testing.T
	router *sandbox.Host
	dir    string
	env    []string
	aws    *sandbox.AWS
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	t.Parallel()
	m := &machine{Host: sandbox.NewHost(t, "node"), t: t, router: sandbox.NewHost(t, "router"), dir: t.TempDir()}
	m.plug("ens5", "10.0.1.10/24", "fd00:1::10/64")
	m.Route("0.0.0.0/0", "10.0.1.1")
	m.Route("::/0", "fd00:1::1")
	return m
}

func (m *machine) plug(link string, addresses ...string) {
	sandbox.Wire(m.Host, link, m.router, link)
	m.Address(link, addresses...)
}

// secondNIC adds eth0, which takes the default routes.
func (m *machine) secondNIC() {
	m.plug("eth0", "192.168.7.10/24", "fd00:7::10/64")
	m.Route("0.0.0.0/0", "192.168.7.1")
	m.Route("::/0", "fd00:7::1")
}

// onEC2 makes ens5 the primary ENI of an m5.large.
func (m *machine) onEC2(describe func(call int) (int, any), more ...string) {
	mac := m.Link("ens5").Attrs().HardwareAddr.String()
	items := map[string]string{
		"mac": mac, "local-ipv4": "10.0.1.10", "instance-type": "m5.large",
		"network/interfaces/macs/" + mac + "/ipv6s": "fd00:1:0:0:0:0:0:10\nfd00:1:0:0:0:0:0:99",
	}
	for i := 0; i < len(more); i += 2 {
		items[more[i]] = more[i+1]
	}
	m.aws = m.AWS(items, describe)
	m.env = m.aws.Env()
}

func denied(int) (int, any) {
	return sandbox.AWSError(http.StatusForbidden, "AccessDeniedException", "refused for "+sandbox.AWSSessionToken)
}

func (m *machine) write(name, text string) string {
	m.t.Helper()
	path := filepath.Join(m.dir, name)
	must(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(m.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// program writes a shell script. Another process does, since a child that a parallel test forks could hold the file open.
func (m *machine) program(name, script string) string {
	m.t.Helper()
	path := filepath.Join(m.dir, name)
	m.Run("install", "-D", m.write("script", "#!/bin/sh\n"+script+"\n"), path)
	return path
}

// read returns "absent" for a file that is.
func (m *machine) read(name string) string {
	data, err := os.ReadFile(filepath.Join(m.dir, name))
	if os.IsNotExist(err) {
		return "absent"
	}
	must(m.t, err)
	return string(data)
}

func (m *machine) spec(text string) string {
	return m.write("spec.yaml", "apiVersion: plumbline/v1\n"+text+"\n")
}

// run checks the exit code, that stderr has the words, and that no secret is shown. Without words, it wants no warning.
func (m *machine) run(args []string, code int, words ...string) sandbox.Result {
	m.t.Helper()
	r := m.Exec(sandbox.Command{Args: append([]string{sandbox.Plumbline(m.t)}, args...), Env: m.env})
	ok := r.Code == code && (len(words) > 0 || !strings.Contains(r.Stderr, "warning"))
	for _, word := range words {
		ok = ok && strings.Contains(r.Stderr, word)
	}
	for _, secret := range []string{token, sandbox.AWSSecretKey, sandbox.AWSSessionToken, "k8s-aws-v1"} {
		ok = ok && !strings.Contains(r.Stdout+r.Stderr, secret)
	}
	if !ok {
		m.t.Errorf("%.200s\nwant exit %d, the words %q and no secret; got exit %d\n%s%s", strings.Join(args, " "), code, words, r.Code, r.Stdout, r.Stderr)
	}
	return r
}

func discover(args ...string) []string {
	return append([]string{"node", "discover", "-o", "json"}, args...)
}

// want checks the JSON's values, each written as "KEY VALUE", or "KEY VALUE from PART OF ITS SOURCE".
func (m *machine) want(r sandbox.Result, settings ...string) {
	m.t.Helper()
	var all map[string]json.RawMessage
	if err := json.Unmarshal([]byte(r.Stdout), &all); err != nil {
		m.t.Fatalf("%v\n%s%s", err, r.Stdout, r.Stderr)
	}
	for _, setting := range settings {
		key, rest, _ := strings.Cut(setting, " ")
		value, source, _ := strings.Cut(rest, " from ")
		var got struct {
			Value  any
			Source string
		}
		must(m.t, json.Unmarshal(all[key], &got))
		if fmt.Sprint(got.Value) != value || !strings.Contains(got.Source, source) {
			m.t.Errorf("want %s, got %v from %s\n%s", setting, got.Value, got.Source, r.Stderr)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An api is a mock API server, which treats its caller as a node unless it has ranges to show.
type api struct {
	// own is the address of default/kubernetes, which the certificate names too.
	own     string
	dns     []string
	dnsName string
	ranges  []string
	// refuse, if set, may answer a request first. They count from one.
	refuse func(call int, w http.ResponseWriter, r *http.Request) bool
	// tokenFor is the name for which an EKS token must be signed, if not shop.
	tokenFor string

	url   string
	ca    []byte
	calls *atomic.Int64
}

func always(status int) func(int, http.ResponseWriter, *http.Request) bool {
	return func(_ int, w http.ResponseWriter, r *http.Request) bool {
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(map[string]string{"message": "refused " + r.Header.Get("Authorization")})
		return true
	}
}

func (m *machine) serve(a api) *api {
	m.t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(m.t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.ParseIP("127.0.0.1"), net.ParseIP("10.0.1.1"), net.ParseIP("10.7.3.44"), net.ParseIP(a.own)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(m.t, err)
	a.ca, a.calls = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), new(atomic.Int64)
	m.Must(func() error {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.answer(m, w, r) }))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		m.t.Cleanup(server.Close)
		a.url = server.URL
		return nil
	})
	return &a
}

type object = map[string]any

func (a *api) answer(m *machine, w http.ResponseWriter, r *http.Request) {
	if call := a.calls.Add(1); a.refuse != nil && a.refuse(int(call), w, r) {
		return
	}
	cluster := "shop"
	if a.tokenFor != "" {
		cluster = a.tokenFor
	}
	bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	dns := object{"metadata": object{"name": a.dnsName}, "spec": object{"clusterIPs": a.dns, "ports": []object{{"port": 53}}}}
	var body object
	switch path := r.URL.Path; {
	case bearer != token && (m.aws == nil || m.aws.VerifyToken(bearer, cluster) != nil):
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasSuffix(path, "/default/services/kubernetes"):
		body = object{"spec": object{"clusterIP": a.own}}
	case strings.HasSuffix(path, "/kube-system/services/kube-dns") && a.dns != nil && a.dnsName == "":
		body = dns
	case strings.HasSuffix(path, "/kube-system/services") && r.URL.Query().Get("labelSelector") == "k8s-app=kube-dns":
		body = object{"items": []object{dns}}
	case strings.HasSuffix(path, "/servicecidrs") && a.ranges == nil:
		w.WriteHeader(http.StatusForbidden)
	case strings.HasSuffix(path, "/v1beta1/servicecidrs"):
		body = object{"items": []object{
			{"metadata": object{"name": "going", "deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": object{"cidrs": []string{"10.250.0.0/24"}}},
			{"metadata": object{"name": "kubernetes"}, "spec": object{"cidrs": a.ranges}},
		}}
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	_ = json.NewEncoder(w).Encode(body)
}

func (a *api) b64() string { return base64.StdEncoding.EncodeToString(a.ca) }

// kubeconfig returns the flag for a file in which the user is as given, or else has the node's token.
func (m *machine) kubeconfig(a *api, user ...string) string {
	user = append(user, "token: "+token)
	m.write("ca.crt", string(a.ca))
	return "--kubeconfig=" + m.write("kubeconfig", fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: u, user: {%s}}]
`, a.url, user[0]))
}

func (m *machine) plugin(script string) string {
	return fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: %q}", m.program("plugin", script))
}

var (
	ipv4Cluster = api{own: "172.29.8.129", dns: []string{"172.29.8.153"}}
	ipv6Cluster = api{own: "fd96::7:1", dns: []string{"fd96::7:53"}}
	dualCluster = api{own: "fd96::7:1", dns: []string{"172.29.8.153", "fd96::7:53"}}
)
