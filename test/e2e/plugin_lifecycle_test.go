//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// rigOnePod has room for a single pod.
const rigOnePod = `"cidrs": "10.88.0.0/30"`

func TestPluginSpeaksEachVersion(t *testing.T) {
	r := newRig(t)
	if got := r.node.Run(sandbox.Plugin(t)); got != "plumbline-cni v"+version.String()+"\n" {
		t.Errorf("without arguments it prints %q", got)
	}
	for _, v := range []string{"0.3.1", "0.4.0", "1.0.0", "1.1.0"} {
		apps := r.list(v, "apps", "", rigDualStack, "")
		pod := r.add(apps, r.pod())
		if raw, err := apps.CNI.GetNetworkListCachedResult(apps.List, pod.conf); err != nil || raw.Version() != v {
			t.Errorf("asked in %s, it answers %v, %v", v, raw, err)
		}
		r.reaches(pod.Host, rigOutside, rigPort, rigNode)
		r.ok(apps.Del(pod.conf))
	}
	r.refuses(r.list("0.2.0", "apps", "", rigDualStack, ""), r.pod(), types.ErrIncompatibleCNIVersion)
}

func TestPluginRefusesBadInputUntouched(t *testing.T) {
	r := newRig(t)
	r.refuses(r.network(rigDualStack+`, "hairpn": true`), r.pod(), types.ErrUnsupportedField, `did you mean "hairpin"`)
	r.refuses(r.network(rigDualStack+`, "mtu": "big"`), r.pod(), types.ErrDecodingFailure, "a whole number")
	r.refuses(r.network(`"cidrs": "10.88.0.1/24"`), r.pod(), types.ErrInvalidNetworkConfig, "10.88.0.0/24")
	r.refuses(r.network(`"managed": true`), r.pod(), types.ErrTryAgainLater, "plumbline node up")
	r.node.Address("lo", "10.77.0.10/24")
	r.refuses(r.network(`"cidrs": "10.77.0.0/16"`), r.pod(), types.ErrInvalidNetworkConfig, "overlaps 10.77.0.0/24 on lo")
	before := r.state()
	for _, netns := range []string{r.node.Path(), r.dir, r.dir + "/missing"} {
		r.wantError(r.call("ADD", "pod", netns, rigDualStack), types.ErrInvalidNetNS, netns)
	}
	r.wantError(r.call("ADD", "pod", r.dir, rigDualStack+","), types.ErrDecodingFailure, "trailing commas")
	r.wantError(r.call("ADD", "pod", r.dir, rigDualStack+`, "name": "my apps"`), types.ErrInvalidNetworkConfig, "letters, digits")
	r.wantError(r.call("ADD", "pod", r.dir, rigDualStack+`, "cniVersion": "0.2.0"`), types.ErrIncompatibleCNIVersion, `set "cniVersion"`)
	r.wantError(r.call("ADD", "", r.dir, rigDualStack), types.ErrInvalidEnvironmentVariables, "a CNI_CONTAINERID of")
	r.wantState(before)
	if r.node.Sysctl("net/ipv4/ip_forward") != "0" {
		t.Error("forwarding was turned on")
	}
}

func TestPluginRepeatedAddConverges(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		pod := r.add(apps, r.pod(80))
		first, before := pod.addrs, r.state(pod.Host)
		r.wantAddrs(r.add(apps, pod).addrs, first)
		r.wantState(before, pod.Host)

		pod.conf.CapabilityArgs["portMappings"] = rigMappings("", 81)
		r.wantAddrs(r.add(apps, pod).addrs, first)
		r.reaches(r.outside, rigNode, 81, rigOutside)
		r.cutOff(r.outside, rigNode[:1], 80)
		r.add(apps, r.pod(80))

		// Nomad makes the namespace anew, while the task holds on to the old one.
		anew := r.pod(81)
		anew.conf.ContainerID = pod.conf.ContainerID
		r.wantAddrs(r.add(apps, anew).addrs, first)
		r.reaches(anew.Host, rigOutside, rigPort, rigNode)
		r.reaches(r.outside, rigNode, 81, rigOutside)
		r.cutOff(pod.Host, rigOutside, rigPort)
	})
}

func TestPluginFailedAddLeavesAllAsItWas(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	// An IPv6 route cannot go through an address of the pod's own, so wiring fails near its end.
	doomed := func(hostPorts ...int) *rigPod {
		pod := r.pod(hostPorts...)
		pod.Must(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}) })
		pod.Address("lo", "fd00:88::1/128")
		return pod
	}
	r.refuses(apps, doomed(80), types.ErrInternal, "route")

	pod := r.add(apps, r.pod(80))
	r.refuses(apps, doomed(81), types.ErrInternal, "route")

	again := doomed(81)
	again.conf.ContainerID = pod.conf.ContainerID
	if _, err := apps.Add(again.conf); err == nil {
		t.Fatal("the ADD succeeded")
	}
	r.reaches(r.outside, rigNode, 80, rigOutside)
	r.reaches(r.outside, pod.addrs, rigPort, rigOutside)
	r.add(apps, r.pod(81))
}

func TestPluginDelLeavesNothing(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		r.add(apps, r.pod(79))
		before := r.state()
		for name, del := range map[string]func(*rigPod){
			"as usual":        func(p *rigPod) { r.ok(apps.Del(p.conf)); r.ok(apps.Del(p.conf)) },
			"namespace gone":  func(p *rigPod) { r.ok(p.Close()); r.ok(apps.Del(p.conf)) },
			"no namespace":    func(p *rigPod) { p.conf.NetNS = ""; r.ok(apps.Del(p.conf)) },
			"settings broken": func(p *rigPod) { r.ok(r.network(`"cidrs": 7, "what": 1`).Del(p.conf)) },
		} {
			r.t.Log(name)
			del(r.add(apps, r.pod(80)))
			r.wantState(before)
		}
	})
}

func TestPluginDelNeedsNoState(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	r.ok(apps.Del(r.pod().conf))
	a, b := r.add(apps, r.pod(80)), r.add(apps, r.pod(81))
	r.node.FlushRuleset()
	r.ok(apps.Del(a.conf))
	r.ok(os.RemoveAll(r.dir + "/run"))
	r.ok(apps.Del(b.conf))
	if left := r.state(); len(left) != 2 {
		t.Errorf("besides lo and eth0, this is left: %q", left)
	}
}

func TestPluginLateDelSparesTheNewerPod(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigOnePod)
	older := r.add(apps, r.pod(80))
	r.ok(older.Close())
	r.wantAddrs(r.add(apps, r.pod(80)).addrs, older.addrs)
	r.ok(apps.Del(older.conf))
	r.reaches(r.outside, rigNode[:1], 80, rigOutside)
}

// editLeases replaces a regular expression in every lease.
func (r *rig) editLeases(old, replacement string) {
	r.t.Helper()
	paths, err := filepath.Glob(filepath.Join(r.dir, "run/leases/*"))
	if err != nil || len(paths) == 0 {
		r.t.Fatalf("there is no lease: %v", err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		r.ok(err)
		r.ok(os.WriteFile(path, regexp.MustCompile(old).ReplaceAll(data, []byte(replacement)), 0o600))
	}
}

func TestPluginReclaimsDeadLeases(t *testing.T) {
	for name, kill := range map[string]func(*rig, *rigPod){
		"namespace unmounted": func(r *rig, p *rigPod) { r.ok(p.Close()) },
		"veth gone":           func(_ *rig, p *rigPod) { link := p.Link("eth0"); p.Must(func() error { return netlink.LinkDel(link) }) },
		"earlier boot":        func(r *rig, _ *rigPod) { r.editLeases(`"boot":"`, `"boot":"earlier-`) },
		"another namespace":   func(r *rig, _ *rigPod) { r.editLeases(`"netnsInode":\d+`, `"netnsInode":1`) },
		// While the pod runs, its address stays its own: test/faults has that.
		"lease mangled, and namespace unmounted": func(r *rig, p *rigPod) { r.editLeases(`}$`, ``); r.ok(p.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			apps := r.network(rigOnePod)
			dead := r.add(apps, r.pod())
			r.refuses(apps, r.pod(), 101, "10.88.0.0/30")
			r.wantError(r.call("STATUS", "", "", rigOnePod), types.ErrPluginNotAvailable, "no address is free")
			kill(r, dead)
			if failure := r.call("STATUS", "", "", rigOnePod); failure != nil {
				t.Errorf("STATUS: %v", failure)
			}
			r.reaches(r.add(apps, r.pod()).Host, rigOutside[:1], rigPort, rigNode)
		})
	}
}

func TestPluginTrustsNoPathFromAnotherMountNamespace(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigOnePod)
	r.add(apps, r.pod())
	r.editLeases(`"netns":"[^"]*"`, `"netns":"/elsewhere"`)
	r.editLeases(`"mountInode":\d+`, `"mountInode":1`)
	r.refuses(apps, r.pod(), 101)
}

func TestPluginCollectsGarbageUnasked(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	dead := r.add(apps, r.pod(80))
	r.ok(dead.Close())
	r.add(apps, r.pod())
	r.cutOff(r.outside, rigNode[:1], 80)
}

func TestPluginGC(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	valid, other := r.add(apps, r.pod(80)), r.add(r.list("1.1.0", "other", "", `"cidrs": "10.89.0.0/24"`, ""), r.pod())
	before := r.state()
	r.add(apps, r.pod(81))
	list := fmt.Sprintf(`, "cni.dev/valid-attachments": [{"containerID": %q, "ifname": "eth0"}]`, valid.Name())
	if failure := r.call("GC", "", "", rigDualStack+list); failure != nil {
		t.Fatal(failure)
	}
	r.wantState(before)
	r.reaches(other.Host, rigOutside[:1], rigPort, rigNode)
	r.node.Must(func() error { return apps.CNI.GetStatusNetworkList(context.Background(), apps.List) })
}

func TestPluginGivesTheAddressesAskedFor(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	asking := func(ips ...string) *rigPod {
		pod := r.pod()
		pod.conf.CapabilityArgs["ips"] = ips
		return pod
	}
	holder := r.add(apps, asking("fd00:88::77/64", "10.88.0.2"))
	r.wantAddrs(holder.addrs, rigAddrs("10.88.0.2", "fd00:88::77"))
	r.wantAddrs(r.add(apps, r.pod()).addrs, rigAddrs("10.88.0.3", "fd00:88::2"))
	r.refuses(apps, asking("10.88.0.2"), 100, holder.Name())
	r.refuses(apps, asking("10.88.0.1"), types.ErrInvalidNetworkConfig, "10.88.0.1")

	holder.conf.CapabilityArgs["ips"] = []string{"10.88.0.9"}
	r.wantAddrs(r.add(apps, holder).addrs, rigAddrs("10.88.0.9", "fd00:88::77"))
	r.reaches(holder.Host, rigOutside, rigPort, rigNode)
}

func TestPluginCheckRepairs(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		pod := r.add(apps, r.pod(80))
		eth0 := func(change func(netlink.Link) error) {
			link := pod.Link("eth0")
			pod.Must(func() error { return change(link) })
		}
		for name, damage := range map[string]func(){
			"rules flushed":  r.node.FlushRuleset,
			"link down":      func() { eth0(netlink.LinkSetDown) },
			"link gone":      func() { eth0(netlink.LinkDel) },
			"forwarding off": func() { r.node.SetSysctl("net/ipv4/ip_forward", "0") },
			"state gone":     func() { r.ok(os.RemoveAll(r.dir + "/run")) },
		} {
			r.t.Log(name)
			damage()
			r.ok(apps.Check(pod.conf))
			r.reaches(r.outside, rigNode, 80, rigOutside)
			r.reaches(r.outside, pod.addrs, rigPort, rigOutside)
		}
		r.ok(r.network(`"cidrs": "broken since"`).Check(pod.conf))
		r.ok(pod.Close())
		r.wantError(apps.Check(pod.conf), types.ErrInvalidNetNS)
	})
}

func TestPluginAddRestoresTheRules(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		pod := r.add(apps, r.pod(80))
		damages := []func(){r.node.FlushRuleset, func() {
			emptied := nft.Table{Family: nft.Inet, Name: "plumbline", Chains: []nft.Chain{{Name: "port_maps"}}}
			r.node.Must(func() error { return nft.Apply(emptied) })
		}}
		if strings.Contains(settings, "bridge") {
			damages = append(damages, func() {
				bridge := r.node.Link(pod.result.Interfaces[0].Name)
				r.node.Must(func() error { return netlink.LinkDel(bridge) })
			})
		}
		for _, damage := range damages {
			damage()
			r.add(apps, r.pod())
			r.reaches(r.outside, rigNode, 80, rigOutside)
			r.reaches(pod.Host, rigOutside, rigPort, rigNode)
		}
	})
}

func TestPluginChangesLinkAndRangesOnlyWhenIdle(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack)
	pod := r.add(apps, r.pod())
	bridged := r.network(rigDualStack + `, "link": "bridge"`)
	r.refuses(bridged, r.pod(), types.ErrInvalidNetworkConfig, "link from routed to bridge", pod.Name())
	r.refuses(r.network(`"cidrs": "10.89.0.0/24"`), r.pod(), types.ErrInvalidNetworkConfig, "cidrs")
	r.ok(apps.Del(pod.conf))
	r.ok(bridged.Del(r.add(bridged, r.pod()).conf))
	renamed := r.add(r.list("1.1.0", "renamed", "", rigDualStack, ""), r.pod())
	r.reaches(renamed.Host, rigOutside, rigPort, rigNode)
}

func TestPluginFirstAddsMayRace(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		const count = 12
		pods, errs := make([]*rigPod, count), make([]error, count)
		var group sync.WaitGroup
		for i := range pods {
			pods[i] = r.pod(8000 + i)
		}
		for i, pod := range pods {
			group.Go(func() { pod.result, errs[i] = apps.Add(pod.conf) })
		}
		group.Wait()
		var seen []netip.Addr
		for i, pod := range pods {
			r.ok(errs[i])
			seen = append(seen, sandbox.Addresses(pod.result)...)
			r.reaches(r.outside, rigNode, uint16(8000+i), rigOutside)
		}
		if slices.SortFunc(seen, netip.Addr.Compare); len(slices.Compact(seen)) != 2*count {
			r.t.Errorf("pods share addresses: %v", seen)
		}
	})
}
