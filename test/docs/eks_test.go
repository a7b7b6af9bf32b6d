//go:build linux

package docs_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// inOlderEKS makes the machine an instance with bootstrap.sh, whose role may join the IPv6 cluster "shop".
func inOlderEKS(m *machine) {
	var aws *sandbox.AWS
	var api *httptest.Server
	m.Must(func() error {
		api = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case aws.VerifyToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "shop") != nil:
				w.WriteHeader(http.StatusUnauthorized)
			case strings.HasSuffix(r.URL.Path, "/default/services/kubernetes"):
				fmt.Fprint(w, `{"spec": {"clusterIP": "fd30:1c53:5f8a::1"}}`)
			case strings.HasSuffix(r.URL.Path, "/kube-system/services/kube-dns"):
				fmt.Fprint(w, `{"spec": {"clusterIP": "fd30:1c53:5f8a::a", "ports": [{"port": 53}]}}`)
			default:
				w.WriteHeader(http.StatusForbidden)
			}
		}))
		return nil
	})
	m.t.Cleanup(api.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	mac := m.Link("eth0").Attrs().HardwareAddr.String()
	aws = m.AWS(map[string]string{
		"mac": mac, "local-ipv4": "10.0.1.10", "instance-type": "m5.large", "network/interfaces/macs/" + mac + "/ipv6s": "fd00:1::10",
	}, func(int) (int, any) { return sandbox.EKSCluster(api.URL, ca, "fd30:1c53:5f8a::/108") })
	m.run(fmt.Sprintf("export %s ENDPOINT=%s CA=%s", strings.Join(aws.Env(), " "), api.URL, base64.StdEncoding.EncodeToString(ca)))
	m.program("/etc/eks/bootstrap.sh", "")
}

// inEKS is the same on Amazon Linux 2023.
func inEKS(m *machine) {
	inOlderEKS(m)
	m.program(standIns+"/nodeadm", "")
	m.write("/etc/systemd/system/nodeadm-config.service", "")
	m.write("/etc/systemd/system/nodeadm-run.service", "")
}
