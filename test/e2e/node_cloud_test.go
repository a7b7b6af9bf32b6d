//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// newENIMachine makes an instance with a pod address in each family on each of
// two ENIs. The second ENI is down and bare. It stands in another subnet, so that
// the router's strict reverse-path filter drops IPv4 that leaves by the wrong one.
func newENIMachine(t *testing.T) *machine {
	t.Helper()
	s := newSite(t, 1)
	m := s.machines[0]
	s.plug(m.Host, "eth1", 2)
	m.Must(func() error { return netlink.LinkSetDown(m.Link("eth1")) })
	s.router.SetSysctl("net/ipv4/conf/all/rp_filter", "1")
	s.router.Address("lo", "10.0.200.1/32", "fd00:200::1/128")
	s.router.Route("10.0.1.50/32", "10.0.1.10")
	s.router.Route("10.0.2.50/32", "10.0.2.10")
	s.router.Route("fd00:1::50/128", "fd00:1::10")
	s.router.Route("fd00:2::50/128", "fd00:2::10")

	const macs = "network/interfaces/macs/"
	items := map[string]string{"mac": m.Link("eth0").Attrs().HardwareAddr.String()}
	for device, subnet := range map[string]string{"0": "1", "1": "2"} {
		mac := m.Link("eth" + device).Attrs().HardwareAddr.String()
		items[macs] += mac + "/\n"
		for item, value := range map[string]string{
			"device-number":           device,
			"local-ipv4s":             "10.0.N.10\n10.0.N.50",
			"ipv6s":                   "fd00:N::10\nfd00:N::50",
			"subnet-ipv4-cidr-block":  "10.0.N.0/24",
			"subnet-ipv6-cidr-blocks": "fd00:N::/64",
			"vpc-ipv4-cidr-blocks":    "10.0.0.0/16",
			"vpc-ipv6-cidr-blocks":    "fd00::/16",
		} {
			items[macs+mac+"/"+item] = strings.ReplaceAll(value, "N", subnet)
		}
	}
	m.env = m.Metadata(items).Env()
	return m
}

func eniSpec(settings string) string {
	return "network: {provider: aws}\npods: {addresses: aws-eni, " + settings + "}"
}

func TestNodeRoutesEachPodByItsENI(t *testing.T) {
	home := newENIMachine(t)
	before := home.kernelState()
	home.mustUp(eniSpec(""))
	first, second := home.start(), home.start()
	insideVPC := []netip.Addr{netip.MustParseAddr("10.0.200.1"), netip.MustParseAddr("fd00:200::1")}
	for _, pod := range []*tenant{first, second} {
		if len(pod.addrs) != 2 {
			t.Fatalf("the pod has %v, want both of the families that the ENIs have", pod.addrs)
		}
		wantSources(t, pod.Host, insideVPC, pod.addrs)
		wantSources(t, pod.Host, siteOutside, home.addrs)
		wantAnswers(t, home.site.router, pod.addrs, sitePort)
		wantAnswers(t, home.Host, pod.addrs, sitePort)
	}
	wantSources(t, second.Host, first.addrs, second.addrs)
	home.wantUntouched(func() {
		if changes := home.mustUp(eniSpec("")); len(changes) > 0 {
			t.Errorf("a second run did %q", changes)
		}
	})

	first.stop()
	second.stop()
	home.changes(home.run("down", "-o", "json"))
	// The ENI is not ours, so it is left up.
	home.Must(func() error { return netlink.LinkSetDown(home.Link("eth1")) })
	home.Must(func() error { return netlink.LinkSetMTU(home.Link("eth1"), 1500) })
	if diff := cmp.Diff(before, home.kernelState()); diff != "" {
		t.Errorf("after node down (-before +after):\n%s", diff)
	}
}

func TestNodeKeepsAConnectionsENIWhenMasqueradeSwitches(t *testing.T) {
	home := newENIMachine(t)
	home.mustUp(eniSpec("families: ipv4"))
	pod := home.startWith(home.runtime(), []string{"10.0.2.50/32"})
	open := map[netip.Addr]*sandbox.Conn{}
	for _, step := range []struct {
		masquerade string
		source     netip.Addr
	}{{"true", home.addrs[0]}, {"false", pod.addrs[0]}, {"true", home.addrs[0]}} {
		home.mustUp(eniSpec("families: ipv4, masquerade: " + step.masquerade))
		if open[step.source] == nil {
			conn, err := pod.Dial("tcp", netip.AddrPortFrom(siteOutside[0], sitePort))
			if err != nil {
				t.Fatal(err)
			}
			open[step.source] = conn
		}
		for source, conn := range open {
			if seen, err := conn.Seen(); err != nil || seen != source {
				t.Errorf("masquerade %s: the connection from %s is seen as %v, %v", step.masquerade, source, seen, err)
			}
		}
	}
}

func TestNodeTakesItsAliasRangeFromMetadata(t *testing.T) {
	home := newSite(t, 1).machines[0]
	const aliases = "instance/network-interfaces/0/ip-aliases/"
	home.env = home.Metadata(map[string]string{aliases: "0\n1\n", aliases + "0": "10.9.0.7/32", aliases + "1": "10.4.3.0/24"}).Env()
	home.mustUp("network: {provider: gcp}\npods: {addresses: gcp-alias, cidrs: [10.4.0.0/14]}")
	pod := home.start()
	if !netip.MustParsePrefix("10.4.3.0/24").Contains(pod.addrs[0]) {
		t.Errorf("the pod has %v", pod.addrs)
	}
	wantSources(t, pod.Host, siteOutside[:1], home.addrs)
}

func TestNodeAsksMetadataOnlyForCloudAddresses(t *testing.T) {
	home := newSite(t, 1).machines[0]
	mock := home.Metadata(nil)
	home.env = mock.Env()
	for _, provider := range []string{"metal", "aws", "gcp"} {
		home.mustUp("network: {provider: "+provider+"}\npods: {cidrs: [10.244.0.0/16]}", "--pod-cidr=10.244.0.0/24")
	}
	if mock.Requests() > 0 {
		t.Errorf("%d requests for node blocks", mock.Requests())
	}
	home.wantUntouched(func() { home.refused(home.up(eniSpec("")), "EC2 metadata") })
	if mock.Requests() == 0 {
		t.Error("no request for ENI addresses")
	}
}

func TestNodeIsLeftToAnotherDataplane(t *testing.T) {
	home := newENIMachine(t)
	withENIs, mock := home.env, home.Metadata(nil)
	home.env = mock.Env()
	home.wantUntouched(func() {
		result := home.up(eniSpec("dataplane: cilium")+"\nnodes: [{name: a}, {name: b}]", "-o", "json")
		if len(home.changes(result)) > 0 || !strings.Contains(result.Stderr, "cilium") || mock.Requests() > 0 {
			t.Errorf("%+v after %d requests", result, mock.Requests())
		}
	})
	home.env = withENIs
	home.mustUp(eniSpec("dataplane: cilium"), "--stand-in")
	wantSources(t, home.start().Host, siteOutside, home.addrs)
}

func TestNodeLetsENIPodsReachItsOtherNetworks(t *testing.T) {
	home := newENIMachine(t)
	home.mustUp(eniSpec("families: ipv4, masquerade: false"))
	onSecondENI := home.startWith(home.runtime(), []string{"10.0.2.50/32"})
	second := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "second", "plugins": [{"type": "plumbline-cni",
		"cidrs": ["172.26.64.0/20"], "masquerade": false, "runDir": %q}]}`, home.path("run"))
	other := home.startWith(home.Runtime(second, sandbox.PluginDir(t)), nil)
	wantSources(t, onSecondENI.Host, other.addrs, onSecondENI.addrs)
	wantSources(t, other.Host, onSecondENI.addrs, other.addrs)
}
