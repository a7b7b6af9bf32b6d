//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
	"github.com/plumbline-cni/plumbline/internal/version"
)

func TestInstallProvidesWhatNomadFingerprints(t *testing.T) {
	t.Parallel()
	m := newSite(t, 1).machines[0]
	install := func(flags ...string) sandbox.Result {
		return m.Exec(sandbox.Command{Args: append([]string{sandbox.Plumbline(t), "node", "install", "-o", "json", "--cni-bin-dir", m.path("bin")}, flags...)})
	}
	if changes := m.changes(install()); !slices.Equal(changes, []string{"wrote " + m.path("bin/plumbline-cni")}) {
		t.Errorf("without --as-reference: %q", changes)
	}
	m.site.write(m.path("bin/portmap"), "theirs")
	if err := os.Symlink("nowhere", m.path("bin/loopback")); err != nil {
		t.Fatal(err)
	}
	m.refused(install("--as-reference"), "not Plumbline's", "loopback, portmap", "--cni-bin-dir")
	if files, _ := os.ReadDir(m.path("bin")); len(files) != 3 || m.Run("cat", m.path("bin/portmap")) != "theirs" {
		t.Errorf("after a refusal the files are %v", files)
	}
	m.Run("rm", m.path("bin/portmap"), m.path("bin/loopback"))
	m.refused(install("--hand-back"), "add --as-reference")
	if first, second := m.changes(install("--as-reference")), m.changes(install("--as-reference")); len(first) != 5 || len(second) != 0 {
		t.Errorf("the first run changed %q, and the second %q", first, second)
	}

	got := map[string]string{}
	files, _ := os.ReadDir(m.path("bin"))
	for _, file := range files {
		words := strings.Fields(m.Run(m.path("bin/" + file.Name())))
		got[file.Name()] = words[slices.IndexFunc(words, regexp.MustCompile(`^v?\d`).MatchString)]
	}
	const theirs = sandbox.ReferenceVersion
	want := map[string]string{"bridge": theirs, "firewall": theirs, "host-local": theirs, "loopback": theirs, "portmap": theirs, "plumbline-cni": "v" + version.String()}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("versions (-want +got):\n%s", diff)
	}
}

func TestDropInRefusesWhatItDoesNotSupport(t *testing.T) {
	r := newRig(t)
	r.add(r.dropIn(r.nomadList(`, "vlan": 0, "vlanTrunk": [], "macspoofchk": false`, `, "ingressPolicy": "open"`, `, "conditionsV4": []`)), r.pod())
	before := ours(r.state())
	for _, c := range []struct{ bridge, firewall, portmap, named string }{
		{bridge: `, "vlan": 7`, named: `"vlan": 7`},
		{bridge: `, "macspoofchk": true`, named: "macspoofchk"},
		{bridge: `, "isGatewai": true`, named: `did you mean "isGateway"`},
		{bridge: `, "ipMasqBackend": "pf"`, named: "ipMasqBackend"},
		{bridge: `, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "exclude": []}`, named: "ipam.exclude"},
		{firewall: `, "backend": "firewalld"`, named: "firewalld"},
		{firewall: `, "ingressPolicy": "none"`, named: "ingressPolicy"},
		{portmap: `, "conditionsV4": ["-s", "10.0.0.0/8"]`, named: "conditionsV4"},
		{portmap: `, "externalSetMarkChain": "KUBE-MARK-MASQ"`, named: "externalSetMarkChain"},
	} {
		network, pod := r.dropIn(r.nomadList(c.bridge, c.firewall, c.portmap)), r.pod(80)
		_, err := network.Add(pod.conf)
		r.wantError(err, types.ErrUnsupportedField, c.named)
		r.ok(network.Del(pod.conf))
		if diff := cmp.Diff(before, ours(r.state())); diff != "" {
			t.Errorf("%s left (-want +got):\n%s", c.named, diff)
		}
	}
	r.refuses(r.dropIn(r.nomadList(`, "bridge": "eth0", "ipam": {}`, "", "")), r.pod(), types.ErrInvalidNetworkConfig, "cannot change bridge", "drain")
	other := `{"cniVersion": "1.0.0", "name": "other", "plugins": [{"type": "bridge", "bridge": %q, "isGateway": true,
		"ipam": {"type": "host-local", "subnet": "10.89.0.0/24", "dataDir": "` + r.dir + `/cni"}}]}`
	for bridge, words := range map[string]string{"eth0": "eth0 is a veth", "nomad": "set forceAddress", "a;b": "letters"} {
		_, err := r.dropIn(fmt.Sprintf(other, bridge)).Add(r.pod().conf)
		r.wantError(err, types.ErrInvalidNetworkConfig, words)
		r.wantReserved("other")
	}
}

// Nomad repeats ADD without DEL: after a failure further down the list, and after a reboot.
func TestDropInRepeatedAddConverges(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList("", "", ""))
	holder, pod := r.add(nomad, r.pod(80)), r.pod(80)
	_, err := nomad.Add(pod.conf)
	r.wantError(err, 100, "host port 80", holder.conf.ContainerID)
	r.ok(nomad.Del(holder.conf))
	r.wantAddrs(r.add(nomad, pod).addrs, rigAddrs("10.88.0.3", "fd00:88::3"))
	r.serves(pod, 80)

	rebooted := buildRig(t).routed()
	rebooted.dir, rebooted.bin = r.dir, r.bin
	r.ok(os.RemoveAll(r.dir + "/run"))
	again := rebooted.pod(80)
	again.conf.ContainerID = pod.conf.ContainerID
	r.wantAddrs(rebooted.add(rebooted.dropIn(r.nomadList("", "", "")), again).addrs, pod.addrs)
	rebooted.serves(again, 80)
	r.wantReserved("nomad", again)
}

func TestDropInCheckRepairs(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList("", "", ""))
	pod := r.add(nomad, r.pod(80))
	for name, harm := range map[string]func(){
		"ruleset":   r.node.FlushRuleset,
		"bridge":    func() { link := r.node.Link("nomad"); r.node.Must(func() error { return netlink.LinkDel(link) }) },
		"interface": func() { link := pod.Link("eth0"); pod.Must(func() error { return netlink.LinkDel(link) }) },
		"state":     func() { r.node.Run("rm", "-r", r.dir+"/run", r.dir+"/cni") },
	} {
		t.Log("without its", name)
		harm()
		r.ok(nomad.Check(pod.conf))
		r.serves(pod, 80)
		r.wantReserved("nomad", pod)
	}

	edited := r.dropIn(strings.ReplaceAll(r.nomadList("", "", `, "later": 1`), "10.88.0.0/24", "10.89.0.0/24"))
	edited.CNI = nomad.CNI
	r.ok(edited.Check(pod.conf))
	r.serves(pod, 80)
	r.ok(pod.Close())
	r.wantError(nomad.Check(pod.conf), types.ErrInvalidNetNS)
	r.ok(nomad.Del(pod.conf))
	r.wantReserved("nomad")
}

func TestDropInHonoursAndReclaimsReservations(t *testing.T) {
	r := newRig(t)
	small := r.dropIn(strings.NewReplacer("10.88.0.0/24", "10.88.0.0/29", "0.4.0", "1.1.0").Replace(r.nomadList("", "", "")))
	dir := filepath.Join(r.dir, "cni", "nomad")
	r.ok(os.MkdirAll(dir, 0o755))
	for name, content := range map[string]string{"10.88.0.2": "one\r\neth0", "10.88.0.4": "older", "10.88.0.5": "", "last_reserved_ip.0": "10.88.0.4"} {
		r.ok(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	first, second := r.add(small, r.pod(80)), r.add(small, r.pod())
	r.wantAddrs(append(first.addrs[:1:1], second.addrs[0]), rigAddrs("10.88.0.6", "10.88.0.3"))
	_, err := small.Add(r.pod().conf)
	r.wantError(err, 101, "no address is free", dir)
	r.wantError(r.node.Do(func() error { return small.CNI.GetStatusNetworkList(t.Context(), small.List) }), types.ErrPluginNotAvailable)

	r.ok(first.Close()) // and no DEL comes
	third := r.add(small, r.pod(80))
	r.wantAddrs(third.addrs[:1], first.addrs[:1])
	r.serves(third, 80)

	uncached := r.dropIn(string(small.List.Bytes))
	r.node.Must(func() error {
		return uncached.CNI.GCNetworkList(t.Context(), small.List, &libcni.GCArgs{
			ValidAttachments: []types.GCAttachment{{ContainerID: third.conf.ContainerID, IfName: "eth0"}},
		})
	})
	r.wantReserved("nomad", third)
	r.cutOff(second.Host, rigGateways[:1], rigPort)
}

func TestDropInFirstAddsMayRace(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList("", "", ""))
	var pods []*rigPod
	var all sync.WaitGroup
	for i := range 6 {
		pod := r.pod(80 + i)
		pods = append(pods, pod)
		all.Go(func() {
			if result, err := nomad.Add(pod.conf); err != nil {
				t.Error(err)
			} else {
				pod.addrs = sandbox.Addresses(result)
			}
		})
	}
	all.Wait()
	r.wantReserved("nomad", pods...)
	for i, pod := range pods {
		r.serves(pod, uint16(80+i))
	}
}

func TestDropInTakesAnyIPAMOrNone(t *testing.T) {
	r := newRig(t)
	list := func(ipam string) *sandbox.Runtime {
		return r.dropIn(`{"cniVersion": "1.0.0", "name": "fixed", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipMasq": true,
			"capabilities": {"mac": true}` + ipam + `}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`)
	}
	static := list(`, "ipam": {"type": "static", "addresses": [{"address": "10.88.0.9/24"}, {"address": "10.88.0.10/24"}]}`)
	pod := r.pod(80)
	pod.conf.CapabilityArgs["mac"] = "02:00:00:00:00:09"
	r.wantAddrs(r.add(static, pod).addrs, rigAddrs("10.88.0.9", "10.88.0.10"))
	r.ok(static.Check(pod.conf))
	if mac := pod.Link("eth0").Attrs().HardwareAddr.String(); mac != "02:00:00:00:00:09" {
		t.Errorf("the pod has the MAC address %s", mac)
	}
	r.reaches(pod.Host, rigOutside[:1], rigPort, rigNode)
	r.reaches(r.outside, rigNode[:1], 80, rigOutside)
	r.refuses(static, r.pod(), 100, "10.88.0.9", pod.conf.ContainerID)
	r.refuses(list(`, "ipam": {"type": "absent"}`), r.pod(), types.ErrInvalidNetworkConfig, `no plugin "absent"`)

	bare := r.add(list(""), r.pod())
	bare.Address("eth0", "10.88.0.77/24")
	r.reaches(bare.Host, pod.addrs[:1], rigPort, rigAddrs("10.88.0.77"))
}

func TestDropInKeepsBridgesApart(t *testing.T) {
	r := newRig(t)
	start := func(n int, policy string) *rigPod {
		return r.add(r.dropIn(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "n%d", "plugins": [{"type": "bridge", "bridge": "br%[1]d", "isDefaultGateway": true,
			"ipam": {"type": "host-local", "subnet": "10.88.%[1]d.0/24", "dataDir": %q}}, {"type": "firewall", "ingressPolicy": %q}]}`, n, r.dir+"/cni", policy)), r.pod())
	}
	first, neighbor, second, open := start(1, "same-bridge"), start(1, "same-bridge"), start(2, "isolated"), start(3, "open")
	r.reaches(first.Host, neighbor.addrs, rigPort, first.addrs)
	r.reaches(open.Host, first.addrs, rigPort, open.addrs)
	r.cutOff(first.Host, second.addrs, rigPort)
	r.cutOff(second.Host, first.addrs, rigPort)
}

// Both default to one range on Nomad.
func TestDropInSharesANodeWithOurOwnNetwork(t *testing.T) {
	r := newRig(t)
	apps, nomad := r.network(rigDualStack), r.dropIn(r.nomadList("", "", ""))
	pods := []*rigPod{r.add(apps, r.pod(80)), r.add(nomad, r.pod(81)), r.add(apps, r.pod(82))}
	for i, pod := range pods {
		r.wantAddrs(pod.addrs[:1], rigAddrs(fmt.Sprint("10.88.0.", 2+i)))
		r.serves(pod, uint16(80+i))
	}
}

func TestNodeUpGoesOnOnceTheDropInSharesItsRange(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList("", "", ""))
	r.up("cidrs: [10.88.0.0/24]")
	pod := r.add(nomad, r.pod(80))
	r.up("cidrs: [10.88.0.0/24], hairpin: false, masquerade: false")
	r.serves(pod, 80)
}

func TestAnAddressOnNomadsOwnBridgeIsNotGivenAgain(t *testing.T) {
	r := newRig(t)
	sandbox.WriteFile(t, "/var/lib/cni/networks/nomad/10.89.77.2", "allocation\r\neth0")
	r.wantAddrs(r.add(r.network(`"cidrs": ["10.89.77.0/24"]`), r.pod()).addrs, rigAddrs("10.89.77.3"))
}

func TestDropInGivesUpOnAHeldLock(t *testing.T) {
	r := newRig(t)
	nomad := r.dropIn(r.nomadList("", "", ""))
	r.add(nomad, r.pod())
	lock, err := os.Open(filepath.Join(r.dir, "cni", "nomad", "lock"))
	r.ok(err)
	defer lock.Close()
	r.ok(unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	r.refuses(nomad, r.pod(), types.ErrTryAgainLater, lock.Name())
}
