//go:build linux

package agent_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMultusWorksWithAnyMasqueradeAndPolicy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ masquerade, policy bool }{{true, true}, {false, true}, {true, false}, {false, false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			s := newSite(t)
			spec := strings.Replace(policySpec, "networkPolicy: true", fmt.Sprintf("networkPolicy: %t, masquerade: %t, alongside: []", c.policy, c.masquerade), 1)
			n := s.node(spec)
			s.router.Route("10.244.1.0/24", n.address.String())
			n.write("manifests.yaml", shop())
			n.up(n.policyFlags()...)
			other := n.shopPod("other")

			n.write("spec.yaml", strings.Replace(spec, "[]}", "multus}", 1))
			sandbox.Await(t, "the CNI file to move", func() error {
				if _, err := os.Stat(n.path(cniFile)); err == nil {
					return os.ErrExist
				}
				return nil
			})
			n.awaitPasses()
			n.awaitStatus("/readyz", http.StatusOK)
			list, err := os.ReadFile(n.path("conf/plumbline.d/10-plumbline.conflist"))
			must(t, err)
			runtime := n.Runtime(string(list), n.path("bin"))
			networks := []sandbox.Delegate{{List: runtime.List}}
			for i, link := range []string{"routed", "bridge"} {
				networks = append(networks, sandbox.Delegate{List: n.Runtime(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [
					{"type": "plumbline-cni", "link": %[1]q, "cidrs": "172.26.%d.0/24", "stateDir": %q}]}`, link, i, n.path("state"))).List})
			}
			start := func(name string) (*sandbox.Host, *sandbox.Multus, []netip.AddrPort) {
				pod := sandbox.NewPod(t, name)
				pod.Echo(podPort)
				m := &sandbox.Multus{CNI: runtime.CNI, Pod: *sandbox.Attachment(pod), Delegates: networks}
				m.Pod.Args = [][2]string{{"K8S_POD_NAMESPACE", "shop"}, {"K8S_POD_NAME", name}, {"K8S_POD_UID", "first"}}
				var echoes []netip.AddrPort
				n.Must(func() error {
					results, err := m.Add(t.Context())
					for _, result := range results {
						echoes = append(echoes, netip.AddrPortFrom(sandbox.Addresses(result)[0], podPort))
					}
					return err
				})
				return pod, m, echoes
			}
			web, _, _ := start("web")
			db, multus, echoes := start("db")
			n.awaitPasses()

			// Deleting a further interface takes neither the cluster's nor its policy along.
			for last := range slices.Backward(echoes) {
				for _, echo := range echoes[:last+1] {
					reaches(t, web, echo)
				}
				if cut := other.Blocked("tcp", echoes[0]); cut != c.policy {
					t.Errorf("a stranger is cut off: %t", cut)
				}
				if seen, err := db.Probe("tcp", routerEcho); err != nil || (seen == n.address) != c.masquerade {
					t.Errorf("the router sees %s, %v", seen, err)
				}
				n.Must(func() error { return runtime.CNI.DelNetworkList(t.Context(), networks[last].List, multus.Conf(last)) })
			}
		})
	}
}

func TestNodesUnderMultusShareTheirSettingsHash(t *testing.T) {
	s := newSite(t)
	var hashes []string
	for _, alongside := range []string{"multus", "multus", "[]"} {
		n := s.node("apiVersion: plumbline/v1\npods: {addresses: node-local, cidrs: [10.244.0.0/24], alongside: " + alongside + "}\n")
		n.up("--members", n.write("members.yaml", memberA+memberB))
		sandbox.Await(t, "the hash in the log", func() error {
			hash := regexp.MustCompile(`settings=\w{12}`).FindString(n.agent.Output())
			if hash == "" {
				return os.ErrNotExist
			}
			hashes = append(hashes, hash)
			return nil
		})
	}
	if hashes[0] != hashes[1] || hashes[0] == hashes[2] {
		t.Errorf("two nodes under Multus and one without have %q", hashes)
	}
}
