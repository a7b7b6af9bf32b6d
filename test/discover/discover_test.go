//go:build linux

package discover_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestTheAPITellsANode(t *testing.T) {
	m := newMachine(t)
	m.want(m.run(discover(m.kubeconfig(m.serve(ipv4Cluster))), 0),
		"ipFamily ipv4 from default/kubernetes", "serviceCIDRs <nil>", "clusterDNS [172.29.8.153] from kube-dns", "nodeIP [10.0.1.10] from ens5", "maxPods <nil>")
	m.want(m.run(discover(m.kubeconfig(m.serve(ipv6Cluster))), 0), "ipFamily ipv6", "clusterDNS [fd96::7:53]", "nodeIP [fd00:1::10]")
	m.want(m.run(discover(m.kubeconfig(m.serve(dualCluster))), 0), "ipFamily ipv6", "clusterDNS [fd96::7:53 172.29.8.153]", "nodeIP [fd00:1::10 10.0.1.10]")

	renamed := ipv4Cluster
	renamed.dnsName, renamed.ranges = "rke2-coredns", []string{"172.29.8.128/25", "fd96::7:0/112"}
	plugin := m.plugin(`echo '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "` + token + `"}}'`)
	m.want(m.run(discover(m.kubeconfig(m.serve(renamed), plugin)), 0),
		"serviceCIDRs [172.29.8.128/25 fd96::7:0/112]", "clusterDNS [172.29.8.153] from rke2-coredns", "nodeIP [10.0.1.10 fd00:1::10]")
}

func TestWhatWasGivenWinsWithAWarning(t *testing.T) {
	m := newMachine(t)
	access := m.kubeconfig(m.serve(ipv4Cluster))
	spec := m.spec("services: {cidrs: [10.96.0.0/12], dns: [10.96.0.10]}\nnodes: [{maxPods: 40}]")
	m.want(m.run(discover(spec, access), 0, "clusterDNS is 10.96.0.10", "the cluster says 172.29.8.153", "holds 172.29.8.129"),
		"serviceCIDRs [10.96.0.0/12] from spec.yaml:2", "clusterDNS [10.96.0.10] from spec.yaml:2", "maxPods 40 from spec.yaml:3")
	m.want(m.run(discover(spec, access, "--cluster-dns=10.96.0.11", "--max-pods=7", "--node-ip=10.0.9.9"), 0, "10.0.9.9", "no link's own"),
		"clusterDNS [10.96.0.11] from --cluster-dns", "maxPods 7", "nodeIP [10.0.9.9]")
	m.want(m.run(discover(access, "--ip-family=IPv6"), 0, "ipFamily is ipv6", "the cluster says ipv4"), "ipFamily ipv6", "nodeIP [fd00:1::10]")
	// Neither a right range nor a cache on the node is a contradiction, and a range does not stand in for the Service.
	m.want(m.run(discover(access, "--service-cidr=172.29.8.128/25"), 0), "clusterDNS [172.29.8.153]")
	m.want(m.run(discover(access, "--cluster-dns=169.254.20.10"), 0), "clusterDNS [169.254.20.10]")
}

func TestNothingIsGuessed(t *testing.T) {
	m := newMachine(t)
	m.want(m.run(discover(), 1, "--ip-family", "--cluster-dns", "--kubeconfig", "--cluster-name", "services.dns"),
		"ipFamily <nil>", "serviceCIDRs <nil>", "clusterDNS <nil>", "nodeIP <nil>")
	m.want(m.run(discover(m.spec("services: {cidrs: [10.96.0.0/12]}")), 1, "cannot discover clusterDNS"), "ipFamily ipv4", "clusterDNS <nil>")
	m.want(m.run(discover(m.kubeconfig(m.serve(api{own: "10.96.0.1", ranges: []string{"10.96.0.0/12"}}))), 1, "no Service kube-dns"), "clusterDNS <nil>")
	m.want(m.run(discover(m.spec("orchestrator: nomad")), 0), "nodeIP [10.0.1.10]", "clusterDNS <nil>", "maxPods <nil>")
}

func TestEachFaultOfTheAPIHasItsOwnMessage(t *testing.T) {
	for message, breaks := range map[string]func(m *machine, a api) string{
		"does not accept the credentials (401": func(m *machine, a api) string { a.refuse = always(401); return m.kubeconfig(m.serve(a)) },
		"denies the request (403":              func(m *machine, a api) string { a.refuse = always(403); return m.kubeconfig(m.serve(a)) },
		"is throttling requests (429":          func(m *machine, a api) string { a.refuse = always(429); return m.kubeconfig(m.serve(a)) },
		"is failing: status 503":               func(m *machine, a api) string { a.refuse = always(503); return m.kubeconfig(m.serve(a)) },
		"is unreachable: dial": func(m *machine, a api) string {
			return m.kubeconfig(&api{url: "https://127.0.0.1:1", ca: m.serve(a).ca})
		},
		"is unreachable: no answer in time": func(m *machine, a api) string {
			a.refuse = func(_ int, _ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true }
			return m.kubeconfig(m.serve(a))
		},
		"certificate that does not verify": func(m *machine, a api) string {
			right := m.serve(a)
			m.t.Cleanup(func() {
				if right.calls.Load() > 0 {
					m.t.Error("a request went to a server that was not verified")
				}
			})
			return m.kubeconfig(&api{url: right.url, ca: m.serve(a).ca})
		},
		"not the Kubernetes API's": func(m *machine, a api) string {
			a.refuse = func(_ int, w http.ResponseWriter, _ *http.Request) bool {
				_, _ = w.Write([]byte("<html>"))
				return true
			}
			return m.kubeconfig(m.serve(a))
		},
		"rejects the request: status 302": func(m *machine, a api) string {
			a.refuse = func(_ int, w http.ResponseWriter, r *http.Request) bool {
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
				return true
			}
			return m.kubeconfig(m.serve(a))
		},
		"printed no ExecCredential": func(m *machine, a api) string {
			return m.kubeconfig(m.serve(a), m.plugin(`echo '{"kind": ["`+token+`"]}'`))
		},
		"did not finish in time": func(m *machine, a api) string { return m.kubeconfig(m.serve(a), m.plugin("exec sleep 20 2>/dev/null")) },
	} {
		t.Run(strings.Trim(message[:18], " "), func(t *testing.T) {
			m := newMachine(t)
			timeout := "--timeout=30s"
			if strings.Contains(message, "in time") {
				timeout = "--timeout=1s"
			}
			m.run(m.up(m.spec(ours), breaks(m, ipv4Cluster), timeout), 1, message, "cannot discover clusterDNS")
			if m.read("kubelet") != "absent" || m.read("state") != "absent" || m.read("conf") != "absent" {
				t.Error("something was written")
			}
		})
	}
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	m := newMachine(t)
	a, times := ipv4Cluster, make(chan time.Time, 10)
	a.refuse = func(call int, w http.ResponseWriter, r *http.Request) bool {
		times <- time.Now()
		w.Header().Set("Retry-After", "1")
		return call == 1 && always(429)(call, w, r)
	}
	m.want(m.run(discover(m.kubeconfig(m.serve(a))), 0), "clusterDNS [172.29.8.153]")
	if first, second := <-times, <-times; second.Sub(first) < time.Second {
		t.Errorf("asked again after %s, in spite of Retry-After", second.Sub(first))
	}
}

func TestTheCertificateHintsOnlyAtTheFamily(t *testing.T) {
	m := newMachine(t)
	for family, a := range map[string]api{"ipv4": ipv4Cluster, "ipv6": ipv6Cluster} {
		served := m.serve(a)
		m.want(m.run(discover("--apiserver-endpoint", served.url, "--b64-cluster-ca", served.b64()), 1, "401", "certificate names "+a.own),
			"ipFamily "+family+" from certificate", "serviceCIDRs <nil>", "clusterDNS <nil>")
		m.want(m.run(discover("--apiserver-endpoint", served.url, "--b64-cluster-ca", m.serve(a).b64()), 1, "does not verify"), "ipFamily <nil>")
	}
}

func TestBadAccessIsRefused(t *testing.T) {
	m := newMachine(t)
	a := m.serve(ipv4Cluster)
	m.kubeconfig(a)
	for words, text := range map[string]string{
		"insecure-skip-tls-verify": strings.Replace(m.read("kubeconfig"), "certificate-authority: ca.crt", "insecure-skip-tls-verify: true", 1),
		"is not https":             strings.Replace(m.read("kubeconfig"), "https:", "http:", 1),
		"is not a kubeconfig":      "users: " + token,
		"names no cluster":         "",
		"missing.crt":              strings.Replace(m.read("kubeconfig"), "ca.crt", "missing.crt", 1),
	} {
		m.run(discover("--kubeconfig", m.write("bad", text)), 2, words)
	}
	if a.calls.Load() > 0 {
		t.Error("the server was asked")
	}
}

func TestEKSIsAskedOnlyWhenTheAPICannotAnswer(t *testing.T) {
	m := newMachine(t)
	a, closed := m.serve(ipv6Cluster), ipv6Cluster
	closed.refuse = always(401)
	locked := m.serve(closed)
	m.secondNIC()
	m.onEC2(func(int) (int, any) { return sandbox.EKSCluster(a.url, a.ca, "fd96::7:0/112") })

	m.want(m.run(discover("--cluster-name=shop", "--apiserver-endpoint", a.url, "--b64-cluster-ca", a.b64()), 0),
		"ipFamily ipv6", "serviceCIDRs <nil>", "clusterDNS [fd96::7:53]", "nodeIP [fd00:1::10] from MAC", "maxPods 110")
	if len(m.aws.Described()) > 0 {
		t.Error("EKS was asked")
	}
	m.want(m.run(discover("--cluster-name=shop"), 0), "serviceCIDRs [fd96::7:0/112] from DescribeCluster", "clusterDNS [fd96::7:53] from kube-dns")
	// Appending "a" to the range's text would give fd96::7:0a, and other ranges no address at all.
	m.want(m.run(discover("--cluster-name=shop", "--apiserver-endpoint", locked.url, "--b64-cluster-ca", locked.b64()), 0, "401", "the cluster has another"),
		"ipFamily ipv6 from DescribeCluster", "clusterDNS [fd96::7:a] from base + 10")
	m.run(discover("--cluster-name=shoq"), 1, "eu-north-1 has no such cluster")
}

func TestEKSIsRetriedWithBackoff(t *testing.T) {
	m := newMachine(t)
	a := m.serve(api{own: "172.29.8.129"})
	m.onEC2(func(call int) (int, any) {
		switch call {
		case 1:
			return sandbox.AWSError(http.StatusBadRequest, "ThrottlingException", "Rate exceeded")
		case 2:
			return http.StatusOK, object{"cluster": object{"status": "CREATING"}}
		}
		return sandbox.EKSCluster(a.url, a.ca, "172.29.8.128/25")
	})
	m.want(m.run(discover("--cluster-name=shop", "--timeout=2m"), 0), "clusterDNS [172.29.8.138]", "maxPods 29 from m5.large")
	if at := m.aws.Described(); len(at) != 3 || at[1].Sub(at[0]) < time.Second || at[2].Sub(at[1]) < 2*time.Second {
		t.Errorf("EKS was asked at %v", at)
	}
}

func TestEachFaultOfEKSHasItsOwnMessage(t *testing.T) {
	m := newMachine(t)
	once := bootstrap(m, "shop", "--aws-api-retry-attempts", "0")
	m.oldImage()
	m.onEC2(denied)
	m.run(bootstrap(m, "shop"), 1, "AWS denies the call (403", "eks:DescribeCluster", "--apiserver-endpoint")
	if len(m.aws.Described()) != 1 {
		t.Error("a denial was retried")
	}
	m.onEC2(func(int) (int, any) { return sandbox.AWSError(429, "TooManyRequestsException", "Too Many Requests") })
	m.run(once, 1, "AWS is throttling")
	m.env = append(m.env, "AWS_ENDPOINT_URL_EKS=http://127.0.0.1:1")
	m.run(once, 1, "EKS is unreachable")
	m.env = append(m.env, "AWS_ENDPOINT_URL_EKS="+m.serve(ipv4Cluster).url)
	m.run(once, 1, "its certificate does not verify")
	m.env = append(m.env, m.Metadata(nil).Env()...)
	m.run(once, 1, "found no AWS credentials")
	if m.read("called") != "absent" {
		t.Error("bootstrap.sh was called")
	}
}
