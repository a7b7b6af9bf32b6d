//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// install puts the drop-in on the rig's node, in r.bin.
func (r *rig) install(flags ...string) {
	r.t.Helper()
	if r.bin == "" {
		r.bin = r.t.TempDir()
	}
	r.node.Run(append([]string{
		sandbox.Plumbline(r.t), "node", "install", "--as-reference", "--cni-bin-dir", r.bin, "--state-dir", r.dir + "/state", "--run-dir", r.dir + "/run",
	}, flags...)...)
}

// up gives the drop-in's node a plan of its own too, with these settings of pods.
func (r *rig) up(settings string) {
	r.t.Helper()
	result := r.node.Exec(sandbox.Command{Stdin: "{apiVersion: plumbline/v1, orchestrator: nomad, pods: {" + settings + "}}", Args: []string{
		sandbox.Plumbline(r.t), "node", "up", "-", "--state-dir", r.dir + "/state", "--run-dir", r.dir + "/run",
		"--cni-conf-dir", r.dir + "/conf", "--cni-bin-dir", r.bin,
	}})
	if result.Code != 0 {
		r.t.Fatalf("node up: %+v", result)
	}
}

// dropIn runs the list with our directory first in the path.
func (r *rig) dropIn(list string) *sandbox.Runtime {
	r.t.Helper()
	if r.bin == "" {
		r.install()
	}
	return r.node.Runtime(list, r.bin, sandbox.ReferenceDir(r.t))
}

// nomadList is what Nomad builds for a dual-stack client in bridge mode, with further keys for three of the plugins.
func (r *rig) nomadList(bridge, firewall, portmap string) string {
	return fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "nomad", "plugins": [{"type": "loopback"},
		{"type": "bridge", "bridge": "nomad", "ipMasq": true, "isGateway": true, "forceAddress": true, "hairpinMode": true,
		 "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/24"}], [{"subnet": "fd00:88::/64"}]],
		  "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}], "dataDir": %q}%s},
		{"type": "firewall", "backend": "iptables", "iptablesAdminChainName": "NOMAD-ADMIN"%s},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true%s}]}`, r.dir+"/cni", bridge, firewall, portmap)
}

// reservations lists host-local's files for the network, as "address owner".
func (r *rig) reservations(network string) (out []string) {
	r.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(r.dir, "cni", network, "*"))
	for _, path := range paths {
		if _, err := netip.ParseAddr(filepath.Base(path)); err == nil {
			data, err := os.ReadFile(path)
			r.ok(err)
			out = append(out, filepath.Base(path)+" "+string(data))
		}
	}
	return out
}

// wantReserved checks that just these pods have reservations, in host-local's format.
func (r *rig) wantReserved(network string, pods ...*rigPod) {
	r.t.Helper()
	var want []string
	for _, pod := range pods {
		for _, a := range pod.addrs {
			want = append(want, fmt.Sprintf("%s %s\r\neth0", a, pod.conf.ContainerID))
		}
	}
	if slices.Sort(want); !slices.Equal(r.reservations(network), want) {
		r.t.Errorf("host-local's files are %q, want %q", r.reservations(network), want)
	}
}

// serves checks a pod of the nomadList: its way out, and its mapped port from outside, the node and itself.
func (r *rig) serves(pod *rigPod, port uint16) {
	r.t.Helper()
	r.reaches(pod.Host, rigOutside, rigPort, rigNode)
	r.reaches(r.outside, rigNode, port, rigOutside)
	r.reaches(r.node, rigLoopback, port, rigGateways)
	r.reaches(pod.Host, rigNode, port, rigGateways)
}

// standIn runs one of the drop-in's plugins without libcni.
func (r *rig) standIn(name, verb string, pod *rigPod, config string, env ...string) sandbox.Result {
	r.t.Helper()
	return r.node.Exec(sandbox.Command{
		Args: []string{filepath.Join(r.bin, name)}, Stdin: config,
		Env: append([]string{
			"CNI_COMMAND=" + verb, "CNI_CONTAINERID=" + pod.conf.ContainerID, "CNI_NETNS=" + pod.Path(), "CNI_IFNAME=eth0", "CNI_PATH=" + r.bin,
		}, env...),
	})
}

// ours leaves of the rig's state what a pod adds.
func ours(state []string) []string {
	return slices.DeleteFunc(state, func(line string) bool {
		return strings.Contains(line, "last_reserved") || strings.Contains(line, " nomad ") || strings.Contains(line, "cursors")
	})
}
