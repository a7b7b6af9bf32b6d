//go:build e2e && linux

package kubernetes_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const definitionKind = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: network-attachment-definitions.k8s.cni.cncf.io
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {plural: network-attachment-definitions, kind: NetworkAttachmentDefinition}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

const twoNetworks = `apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: san}
spec:
  config: |
    {"cniVersion": "1.0.0", "name": "san", "plugins": [{"type": "macvlan", "master": "san",
      "ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "rangeStart": "10.1.0.100"}}]}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: scratch}
spec:
  config: '{"cniVersion": "1.0.0", "name": "scratch", "plugins": [{"type": "plumbline-cni", "cidrs": "10.2.0.0/24", "link": "bridge"}]}'
---
apiVersion: v1
kind: Pod
metadata:
  name: many
  annotations:
    k8s.v1.cni.cncf.io/networks: '[{"name": "san"}, {"name": "scratch", "interface": "tmp0", "ips": ["10.2.0.7/24"], "mac": "02:00:00:00:00:07"}]'
spec:
  nodeName: n2
  terminationGracePeriodSeconds: 0
  containers:
    - {name: main, image: "` + busyboxImage + `", imagePullPolicy: Never, env: [{name: TEST_POD, value: many}]}
`

// testMultus puts n2, whose kubelet chooses its own address, under Multus, and takes it out again.
func (s *site) testMultus(t *testing.T) {
	const direct, multusFile = "/etc/cni/net.d/10-plumbline.conflist", "/etc/cni/net.d/00-multus.conf"
	n, before := s.n2, s.internalIPs(t, s.n2.name)
	array := sandbox.NewHost(t, "array")
	sandbox.Wire(n.Host, "san", array, "eth0")
	n.Address("san", "10.1.0.2/24")
	array.Address("eth0", "10.1.0.1/24")
	array.Echo(podPort)

	spec := strings.Replace(clusterSpec, "mtu: 1400", "mtu: 1400, alongside: multus", 1)
	files := []string{writeFile(t, t.TempDir()+"/cluster.yaml", spec), writeFile(t, t.TempDir()+"/networks.yaml", twoNetworks)}
	s.hub.Run(append([]string{sandbox.Plumbline(t), "check"}, files...)...)
	s.kubectl(t, definitionKind, "create", "-f", "-")
	s.install(t, spec)
	await(t, "the agent to take its file from the runtime", func() error {
		if _, err := os.Stat(n.path(direct)); err == nil {
			return errors.New("it is still there")
		}
		return s.get(definitionsOf("default"), nil)
	})

	// Multus is late, as at boot. The pod must wait for it.
	s.kubectl(t, twoNetworks, "create", "-f", "-")
	await(t, "the pod to be held back", func() error {
		if processWith("TEST_POD=many") != 0 {
			t.Fatal("the pod started without Multus")
		}
		if said := strings.Join(s.warnings("many"), "; "); !strings.Contains(said, "cni plugin not initialized") {
			return fmt.Errorf("its warnings are %q", said)
		}
		return nil
	})
	s.installMultus(t, n)
	writeFile(t, n.path(multusFile), s.hub.Run(sandbox.Plumbline(t), "render", "multus", "--pool", "edge", files[0]))

	p := s.awaitPod(t, "many")
	p.Echo(podPort)
	if kind, mac := p.Link("net1").Type(), p.Link("tmp0").Attrs().HardwareAddr.String(); kind != "macvlan" || mac != "02:00:00:00:00:07" {
		t.Errorf("net1 is a %s, and tmp0 has the address %s", kind, mac)
	}
	if seen := awaitSeen(t, p.Host, "10.1.0.1"); !netip.MustParsePrefix("10.1.0.96/27").Contains(seen) {
		t.Errorf("the array sees the pod as %s", seen)
	}
	awaitSeen(t, n.Host, "10.2.0.7")
	for family, own := range p.addresses {
		if seen := awaitSeen(t, p.Host, s.a.addresses[family].String()); seen != own {
			t.Errorf("a pod on the other node sees it as %s, not %s", seen, own)
		}
		if seen := awaitSeen(t, p.Host, outsideAddresses[family]); seen.String() != n.addresses[family] {
			t.Errorf("the outside sees it as %s", seen)
		}
		awaitSeen(t, p.Host, clusterIPs[family])
	}
	if after := s.internalIPs(t, n.name); len(before) == 0 || !slices.Equal(before, after) {
		t.Errorf("the node's InternalIPs were %v, and are %v", before, after)
	}
	if have := s.awaitLabels(t, n.name, map[string]string{"ready": "true"}); have.Metadata.Annotations["plumbline.cni/addresses"] != strings.Join(n.addresses, ",") {
		t.Errorf("the agent gives the node's addresses as %q", have.Metadata.Annotations["plumbline.cni/addresses"])
	}

	s.remove(t, "/api/v1/namespaces/default/pods/many")
	s.install(t, clusterSpec)
	n.awaitFile(t, direct)
	must(t, os.Remove(n.path(multusFile)))
}

func (c *controlPlane) internalIPs(t *testing.T, name string) (addresses []string) {
	t.Helper()
	var have struct {
		Status struct {
			Addresses []struct{ Type, Address string }
		}
	}
	must(t, c.get("/api/v1/nodes/"+name, &have))
	for _, a := range have.Status.Addresses {
		if a.Type == "InternalIP" {
			addresses = append(addresses, a.Address)
		}
	}
	return addresses
}

// installMultus gives the node the reference plugins that the networks name, and this program as multus.
func (c *controlPlane) installMultus(t *testing.T, n *node) {
	self, err := os.Executable()
	must(t, err)
	reference := sandbox.ReferenceDir(t)
	for name, source := range map[string]string{"multus": self, "macvlan": reference + "/macvlan", "host-local": reference + "/host-local"} {
		program, err := os.ReadFile(source)
		must(t, err)
		must(t, os.WriteFile(n.path("/opt/cni/bin/"+name), program, 0o755))
	}
	kubeconfig, err := os.ReadFile(c.kubeconfig(t, admin))
	must(t, err)
	writeFile(t, n.path("/etc/cni/net.d/multus.d/multus.kubeconfig"), string(kubeconfig))
}
