//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const storageRanges = `"cidrs": ["10.89.0.0/24", "fd00:89::/64"]`

// A multiPod is a pod that Multus attached.
type multiPod struct {
	*sandbox.Host
	*sandbox.Multus
	// addrs has each interface's addresses.
	addrs [][]netip.Addr
}

// underMultus starts a pod on the runtime's network and the further ones.
func underMultus(t *testing.T, node *sandbox.Host, runtime *sandbox.Runtime, ports []sandbox.PortMapping, further ...sandbox.Delegate) (*multiPod, error) {
	t.Helper()
	p := &multiPod{Host: sandbox.NewPod(t, "pod")}
	p.Echo(rigPort)
	p.Multus = &sandbox.Multus{CNI: runtime.CNI, Pod: *sandbox.Attachment(p.Host, ports...), Delegates: append([]sandbox.Delegate{{List: runtime.List}}, further...)}
	p.Pod.Args = [][2]string{{"IgnoreUnknown", "true"}, {"K8S_POD_NAMESPACE", "default"}, {"K8S_POD_NAME", p.Name()}}
	var results []*types100.Result
	err := node.Do(func() (err error) {
		results, err = p.Add(t.Context())
		return err
	})
	for _, result := range results {
		p.addrs = append(p.addrs, sandbox.Addresses(result))
	}
	return p, err
}

func (r *rig) multiPod(runtime *sandbox.Runtime, further ...sandbox.Delegate) *multiPod {
	r.t.Helper()
	p, err := underMultus(r.t, r.node, runtime, nil, further...)
	r.ok(err)
	return p
}

// wantDefaultRoutes checks the links of the pod's default routes, IPv4's first.
func wantDefaultRoutes(t *testing.T, pod *sandbox.Host, want ...string) {
	t.Helper()
	var got []string
	pod.Must(func() error {
		routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
		for _, route := range routes {
			if bits, _ := route.Dst.Mask.Size(); bits == 0 {
				link, err := netlink.LinkByIndex(route.LinkIndex)
				if err != nil {
					return err
				}
				got = append(got, link.Attrs().Name)
			}
		}
		return err
	})
	if !slices.Equal(got, want) {
		t.Errorf("the default routes go through %q, want %q", got, want)
	}
}

func TestAttachmentsAreEachDeletedAlone(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		storage := r.list("0.3.1", "storage", "", strings.Replace(settings, rigDualStack, storageRanges, 1), "")
		disk := r.add(storage, r.pod())
		before := r.state()

		const mac = "02:00:00:00:00:07"
		pod, err := underMultus(r.t, r.node, apps, rigMappings("", 8080),
			sandbox.Delegate{List: storage.List, Interface: "san.0-fifteen15", IPs: []string{"10.89.0.77/24", "fd00:89::77"}, MAC: mac},
			sandbox.Delegate{List: storage.List}, sandbox.Delegate{List: storage.List})
		r.ok(err)
		r.wantAddrs(pod.addrs[1], rigAddrs("10.89.0.77", "fd00:89::77"))
		if got := pod.Link("san.0-fifteen15").Attrs().HardwareAddr.String(); got != mac {
			r.t.Errorf("the MAC address is %s", got)
		}
		for gone := 1; gone < len(pod.addrs); gone++ {
			wantDefaultRoutes(r.t, pod.Host, "eth0", "eth0")
			r.reaches(pod.Host, rigOutside, rigPort, rigNode)
			r.reaches(r.outside, rigNode, 8080, rigOutside)
			r.reaches(pod.Host, disk.addrs, rigPort, pod.addrs[gone])
			for _, addrs := range pod.addrs[gone:] {
				wantAnswers(r.t, disk.Host, addrs, rigPort)
			}
			r.ok(storage.Del(pod.Conf(gone)))
		}
		r.reaches(pod.Host, rigOutside, rigPort, rigNode)
		r.reaches(r.outside, rigNode, 8080, rigOutside)
		r.ok(apps.Del(pod.Conf(0)))
		// The first pod of a network leaves its cursors, and its bridge.
		if left := slices.DeleteFunc(r.state(), func(line string) bool {
			return slices.Contains(before, line) || strings.Contains(line, "cursors") || strings.Contains(line, " plb") ||
				strings.HasPrefix(line, "element") && !strings.Contains(line, "sources") && !strings.Contains(line, "ports")
		}); len(left) > 0 {
			r.t.Errorf("the pod left %q", left)
		}
	})
}

func TestAttachmentHasADefaultRouteOnlyIfAsked(t *testing.T) {
	r := newRig(t)
	apps, storage := r.network(`"cidrs": "10.88.0.0/24"`), r.list("1.1.0", "storage", "", storageRanges, "")

	// Not even in a family that the cluster network lacks, nor after a CHECK or a second ADD.
	pod := r.multiPod(apps, sandbox.Delegate{List: storage.List})
	for i, network := range []*sandbox.Runtime{apps, storage} {
		r.ok(network.Check(pod.Conf(i)))
		_, err := network.Add(pod.Conf(i))
		r.ok(err)
		wantDefaultRoutes(t, pod.Host, "eth0")
	}
	// Nor do the two change places when their leases are lost.
	r.ok(os.RemoveAll(r.dir + "/run"))
	r.ok(errors.Join(storage.Check(pod.Conf(1)), apps.Check(pod.Conf(0))))
	link := pod.Link("eth0")
	pod.Must(func() error { return netlink.LinkSetDown(link) })
	r.ok(errors.Join(storage.Check(pod.Conf(1)), apps.Check(pod.Conf(0))))
	wantDefaultRoutes(t, pod.Host, "eth0")

	// A pod's only network has it under any name, unless told not to.
	alone := r.pod()
	alone.conf.IfName = "net1"
	wantDefaultRoutes(t, r.add(storage, alone).Host, "net1", "net1")
	wantDefaultRoutes(t, r.add(r.list("1.1.0", "storage", "", storageRanges+`, "defaultRoute": false`, ""), r.pod()).Host)

	// The annotation moves it, and CHECK leaves it there.
	pod = r.multiPod(apps, sandbox.Delegate{List: storage.List, DefaultRoute: []net.IP{net.ParseIP("10.89.0.1")}})
	r.ok(apps.Check(pod.Conf(0)))
	r.ok(storage.Check(pod.Conf(1)))
	wantDefaultRoutes(t, pod.Host, "net1")
	r.reaches(pod.Host, rigOutside[:1], rigPort, rigNode)
}

func TestAttachmentGivesTheDefaultRouteBack(t *testing.T) {
	r := newRig(t)
	egress := r.list("1.1.0", "egress", "", storageRanges+`, "defaultRoute": true, "masquerade": false`, "")
	pod := r.multiPod(r.network(rigDualStack), sandbox.Delegate{List: egress.List})
	r.ok(egress.Check(pod.Conf(1)))
	wantDefaultRoutes(t, pod.Host, "net1", "eth0", "net1", "eth0")
	r.reaches(pod.Host, rigOutside, rigPort, pod.addrs[1])
	r.ok(egress.Del(pod.Conf(1)))
	r.reaches(pod.Host, rigOutside, rigPort, rigNode)
}

func TestAttachmentTakesChoicesWithoutCapabilities(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	bare := r.node.Runtime(fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "storage", "plugins": [{%s}]}`, r.entry(storageRanges+`, "link": "bridge"`)),
		sandbox.PluginDir(t))
	asked := sandbox.Delegate{List: bare.List, IPs: []string{"10.89.0.9/24", "fd00:89::9/64"}, MAC: "02:00:00:00:00:09"}
	pod := r.multiPod(apps, asked)
	r.wantAddrs(pod.addrs[1], rigAddrs("10.89.0.9", "fd00:89::9"))
	if got := pod.Link("net1").Attrs().HardwareAddr.String(); got != asked.MAC {
		t.Errorf("the MAC address is %s", got)
	}
	asked.IPs = nil
	_, err := underMultus(t, r.node, apps, nil, asked)
	r.wantError(err, 100, asked.MAC, pod.Name())

	asked.MAC, asked.IPs = "", []string{"10.90.0.9"}
	_, err = underMultus(t, r.node, apps, nil, asked)
	r.wantError(err, types.ErrInvalidNetworkConfig, "10.90.0.9")

	job := r.pod()
	job.conf.Args = [][2]string{{"NOMAD_JOB_ID", "web"}, {"K8S_POD_NAME", "web"}, {"IP", "10.89.0.50"}}
	if r.add(bare, job); job.addrs[0].String() == "10.89.0.50" {
		t.Error("a job's author chose its address")
	}
}

func TestNodeUpPutsTheCNIFileWhereMultusLooks(t *testing.T) {
	s := newSite(t, 1)
	home := s.machines[0]
	direct, hidden := home.conflistPath(), home.path("conf/plumbline.d/10-plumbline.conflist")
	wantFiles := func(want ...string) {
		t.Helper()
		for _, path := range []string{direct, hidden} {
			if _, err := os.Stat(path); (err == nil) != slices.Contains(want, path) {
				t.Errorf("%s: %v; want only %q", path, err, want)
			}
		}
	}
	up := func(settings, note string) {
		t.Helper()
		if result := home.up(siteSpec(settings), "--pod-cidr=10.244.0.0/24", "--pod-cidr=fd00:244::/64"); result.Code != 0 ||
			!strings.Contains(result.Stderr, note) || note == "" && result.Stderr != "" {
			t.Fatalf("want the note %q, got %+v", note, result)
		}
	}
	up("", "")
	running := home.start()
	up("alongside: multus", "no pod starts until Multus")
	wantFiles(hidden)
	wantSources(t, running.Host, siteOutside, home.addrs)

	others := map[string]string{home.path("conf/05-other.conf"): `{"type": "other"}`}
	s.write(home.path("conf/05-other.conf"), others[home.path("conf/05-other.conf")])
	up("alongside: multus", "which is 05-other.conf, and that does not lead to plumbline.d")
	rendered := home.Run(sandbox.Plumbline(t), "render", "multus", "--force", "--cni-conf-dir", home.path("conf"),
		s.file("apiVersion: plumbline/v1\n"+siteSpec("alongside: multus")))
	if !strings.Contains(rendered, fmt.Sprintf(`"clusterNetwork": %q`, hidden)) {
		t.Errorf("Multus is not led to %s:\n%s", hidden, rendered)
	}
	others[home.path("conf/00-multus.conf")] = rendered
	s.write(home.path("conf/00-multus.conf"), rendered)
	home.wantUntouched(func() { up("alongside: multus", "") })

	up("", "still looks for our file in plumbline.d")
	wantFiles(direct)
	up("alongside: multus", "")
	running.stop()
	home.changes(home.run("down", "-o", "json"))
	if entries, err := os.ReadDir(home.path("conf")); err != nil || len(entries) != len(others) {
		t.Errorf("the CNI directory holds %v, %v", entries, err)
	}
	for path, want := range others {
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q, %v", path, got, err)
		}
	}
}

func TestClusterTrafficStaysWhenMultusMovesTheDefaultRoute(t *testing.T) {
	for _, masquerade := range []bool{true, false} {
		t.Run(fmt.Sprint("masquerade ", masquerade), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 1, 2)
			s.up(siteSpec(fmt.Sprint("alongside: multus, masquerade: ", masquerade)))
			start := func(m *machine, macvlan bool) *multiPod {
				list, err := os.ReadFile(m.path("conf/plumbline.d/10-plumbline.conflist"))
				if err != nil {
					t.Fatal(err)
				}
				var further []sandbox.Delegate
				if macvlan {
					further = []sandbox.Delegate{{
						List: m.Runtime(`{"cniVersion": "1.0.0", "name": "lan", "plugins": [
							{"type": "macvlan", "master": "eth0", "capabilities": {"ips": true}, "ipam": {"type": "static"}}]}`).List,
						IPs: []string{"10.0.1.99/24"}, DefaultRoute: []net.IP{net.ParseIP("10.0.1.1")},
					}}
				}
				pod, err := underMultus(t, m.Host, m.Runtime(string(list), m.path("bin"), sandbox.ReferenceDir(t)), nil, further...)
				if err != nil {
					t.Fatal(err)
				}
				return pod
			}
			home := s.machines[0]
			pod, far := start(home, true), start(s.machines[1], false)
			wantDefaultRoutes(t, pod.Host, "net1")
			wantSources(t, pod.Host, siteOutside[:1], pod.addrs[1])
			wantSources(t, pod.Host, far.addrs[0], pod.addrs[0])
			wantSources(t, far.Host, pod.addrs[0], far.addrs[0])
			// A macvlan interface cannot reach its own node, in whose subnet it lies.
			wantAnswers(t, pod.Host, home.addrs, sitePort)
			wantAnswers(t, home.Host, pod.addrs[0], sitePort)
			if masquerade {
				wantSources(t, far.Host, siteOutside, s.machines[1].addrs)
			} else {
				wantCutOff(t, far.Host, siteOutside[:1], sitePort)
			}
		})
	}
}
