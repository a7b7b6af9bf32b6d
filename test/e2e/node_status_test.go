//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math/big"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/cnicall"
	"github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// command is plumbline with the rig's directories.
func (r *rig) command(args ...string) sandbox.Command {
	bin := r.bin
	if bin == "" {
		bin = sandbox.PluginDir(r.t)
	}
	return sandbox.Command{Args: append(append([]string{sandbox.Plumbline(r.t)}, args...),
		"--state-dir", r.dir+"/state", "--run-dir", r.dir+"/run", "--cni-conf-dir", r.dir+"/conf", "--cni-bin-dir", bin)}
}

// contents has every file of the rig.
func (r *rig) contents() map[string]string {
	files := map[string]string{}
	r.ok(filepath.WalkDir(r.dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a directory or an index's link has none
		files[path] = string(data)
		return err
	}))
	return files
}

// status also checks that the command changed nothing.
func (r *rig) status(code int) (s node.Status, stderr string) {
	r.t.Helper()
	state, files := r.state(), r.contents()
	result := r.node.Exec(r.command("node", "status", "-o", "json"))
	if err := json.Unmarshal([]byte(result.Stdout), &s); result.Code != code || err != nil && code != 2 {
		r.t.Fatalf("want exit %d, got %+v, %v", code, result, err)
	}
	r.wantState(state)
	r.same("files", files, r.contents())
	return s, result.Stderr
}

func (r *rig) same(what string, want, got any) {
	r.t.Helper()
	sizes := cmp.Comparer(func(a, b *big.Int) bool { return a.Cmp(b) == 0 })
	if diff := cmp.Diff(want, got, sizes, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		r.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (r *rig) says(text string, words ...string) {
	r.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			r.t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

// managed sets the rig's node up, and returns its runtime.
func (r *rig) managed(settings string) *sandbox.Runtime {
	r.t.Helper()
	r.bin = r.t.TempDir()
	r.up(settings)
	list, err := os.ReadFile(r.dir + "/conf/10-plumbline.conflist")
	r.ok(err)
	return r.node.Runtime(string(list), r.bin)
}

func TestStatusListsAManagedNodeAsTheKernelHasIt(t *testing.T) {
	r := newRig(t)
	runtime := r.managed(`cidrs: [10.88.0.0/29, "fd00:88::/64"], link: bridge, mtu: 1400, masquerade: {ipv6: false}`)
	web, job := r.pod(8080), r.pod()
	web.conf.Args, job.conf.Args = cnicall.PodArgs("shop", "web"), [][2]string{{"NOMAD_JOB_ID", "\x1b[2Jcron"}}
	web.conf.CapabilityArgs["portMappings"] = rigMappings("192.0.2.10", 8080)[:1]
	r.add(runtime, web)
	r.add(runtime, job)

	got, _ := r.status(0)
	capable := node.Capabilities{Ready: true, Hairpin: true, Families: cluster.Families(), Masquerade: []cluster.Family{cluster.IPv4}, MTU: 1400}
	r.same("status", node.Status{
		Networks: []node.Network{{Name: "plumbline", Kind: node.Managed, Link: cluster.Bridge, Capabilities: capable, Pools: []node.Pool{
			{Family: cluster.IPv4, Ranges: []netip.Prefix{netip.MustParsePrefix("10.88.0.0/29")}, Used: 2, Size: big.NewInt(5)},
			{Family: cluster.IPv6, Ranges: []netip.Prefix{netip.MustParsePrefix("fd00:88::/64")}, Used: 2, Size: new(big.Int).SetUint64(1<<64 - 2)},
		}}},
		Pods: []node.Pod{{
			Namespace: "shop", Name: "web", Container: web.Name(), Interface: "eth0", Network: "plumbline", HostLink: web.result.Interfaces[1].Name, Addresses: web.addrs,
			Ports: []node.Port{{Protocol: "tcp", HostIP: rigNode[0], HostPort: 8080, ContainerPort: rigPort, Mapped: true}},
		}, {
			Job: "\x1b[2Jcron", Allocation: job.Name(), Container: job.Name(), Interface: "eth0", Network: "plumbline", HostLink: job.result.Interfaces[1].Name, Addresses: job.addrs,
		}},
	}, got)
	r.says(r.node.Run(r.command("node", "status").Args...), "shop/web", `job \x1b[2Jcron`, "10.88.0.2,fd00:88::2", "192.0.2.10:8080->7000/tcp", "2 of 5 (40%)", "2 of 1.8e+19")

	r.node.Must(func() error { return netlink.LinkSetHairpin(r.node.Link(got.Pods[0].HostLink), false) })
	got, _ = r.status(0)
	capable.Hairpin = false
	r.same("capabilities without a port's hairpin flag", capable, got.Networks[0].Capabilities)

	r.node.FlushRuleset()
	r.ok(job.Close())
	got, _ = r.status(0)
	capable.Ready, capable.Masquerade = false, nil
	r.same("capabilities after a flush", capable, got.Networks[0].Capabilities)
	r.same("mapped, and stale", []bool{false, false, true}, []bool{got.Pods[0].Ports[0].Mapped, got.Pods[0].Stale, got.Pods[1].Stale})
	r.says(r.node.Run(r.command("node", "status").Args...), "7000/tcp (missing)", "stale", "the kernel differs from the plan in ")
}

func TestStatusListsStandaloneAndDropInNetworks(t *testing.T) {
	r := newRig(t)
	r.add(r.network(`"cidrs": ["10.89.0.0/24"], "hairpin": false, "masquerade": false`), r.pod())
	guest := r.add(r.dropIn(r.nomadList(`, "mtu": 1300`, "", "")), r.pod(8080))
	sandbox.WriteFile(t, r.dir+"/cni/nomad/10.88.0.77", "a-reference-plugin's\r\neth0")

	got, _ := r.status(0)
	if len(got.Networks) != 2 || len(got.Pods) != 2 {
		t.Fatalf("got %+v", got)
	}
	apps, nomad := got.Networks[0], got.Networks[1]
	r.same("the networks", "apps standalone routed 1/253, nomad drop-in bridge 2/253", fmt.Sprintf("%s %s %s %d/%d, %s %s %s %d/%d",
		apps.Name, apps.Kind, apps.Link, apps.Pools[0].Used, apps.Pools[0].Size, nomad.Name, nomad.Kind, nomad.Link, nomad.Pools[0].Used, nomad.Pools[0].Size))
	r.same("standalone", node.Capabilities{Ready: true, Families: []cluster.Family{cluster.IPv4}, MTU: 1500}, apps.Capabilities)
	capable := node.Capabilities{Ready: true, Hairpin: true, Families: cluster.Families(), Masquerade: cluster.Families(), MTU: 1300}
	r.same("drop-in", capable, nomad.Capabilities)
	r.same("its pod", guest.addrs, got.Pods[1].Addresses)
	r.says(r.node.Run(r.command("node", "status").Args...), " 8080->7000/tcp,8080->7000/udp\n")

	r.node.Must(func() error { return netlink.LinkSetHairpin(r.node.Link(got.Pods[1].HostLink), false) })
	r.node.SetSysctl("net/ipv6/conf/all/forwarding", "0")
	got, _ = r.status(0)
	capable.Hairpin, capable.Families, capable.Masquerade = false, capable.Families[:1], capable.Masquerade[:1]
	r.same("drop-in, after two faults", capable, got.Networks[1].Capabilities)
}

func TestStatusSaysWhatItCannotRead(t *testing.T) {
	r := newRig(t)
	got, stderr := r.status(0)
	r.same("a bare node", node.Status{}, got)
	r.says(stderr, "this node is not set up", r.dir+"/run")

	network := r.network(rigDualStack)
	pod := r.add(network, r.pod())
	r.add(network, r.pod())
	r.needsRoot(r.command("node", "status"))

	r.ok(os.Rename(r.dir+"/run/applied.json", r.dir+"/aside"))
	got, stderr = r.status(1)
	r.same("networks and pods without the record", []int{0, 2}, []int{len(got.Networks), len(got.Pods)})
	r.says(stderr, `no record of the network "apps"`)
	r.ok(os.Rename(r.dir+"/aside", r.dir+"/run/applied.json"))

	veth := pod.result.Interfaces[0].Name
	sandbox.WriteFile(t, filepath.Join(r.dir, "run/leases", veth+".json"), `{"version": 99}`)
	_, stderr = r.status(2)
	r.says(stderr, veth, "99", "upgrade")
}

// needsRoot runs the command as a user with no capabilities.
func (r *rig) needsRoot(c sandbox.Command) {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), c.Args[0], c.Args[1:]...)
	user := []syscall.SysProcIDMap{{ContainerID: 1000, HostID: 0, Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: user, GidMappings: user}
	var output []byte
	err := r.node.Do(func() (err error) {
		output, err = cmd.CombinedOutput()
		return err
	})
	if cmd.ProcessState.ExitCode() != 2 {
		r.t.Errorf("without privileges: %v\n%s", err, output)
	}
	r.says(string(output), "run as root")
}
