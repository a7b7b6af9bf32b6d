//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A rigTap sends and receives whole frames on a host's eth0.
type rigTap struct {
	r   *rig
	fd  int
	mac net.HardwareAddr
}

func (r *rig) tap(h *sandbox.Host) *rigTap {
	r.t.Helper()
	link := h.Link("eth0").Attrs()
	tap := &rigTap{r: r, mac: link.HardwareAddr}
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	h.Must(func() (err error) {
		if tap.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		r.t.Cleanup(func() { _ = unix.Close(tap.fd) })
		return unix.Bind(tap.fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Index})
	})
	return tap
}

// send takes a frame from its Ethernet type on.
func (tap *rigTap) send(to net.HardwareAddr, frame []byte) {
	tap.r.t.Helper()
	_, err := unix.Write(tap.fd, slices.Concat(to, tap.mac, frame))
	tap.r.ok(err)
}

// receive returns the first frame that holds the bytes, or nil if none comes within the time.
func (tap *rigTap) receive(holding []byte, within time.Duration) []byte {
	frame := make([]byte, 2048)
	for deadline := time.Now().Add(within); time.Now().Before(deadline); {
		n, _, err := unix.Recvfrom(tap.fd, frame, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			time.Sleep(time.Millisecond)
		} else if tap.r.ok(err); bytes.Contains(frame[:n], holding) {
			return frame[:n]
		}
	}
	return nil
}

const rigPatience, rigSilence = 5 * time.Second, 100 * time.Millisecond

func rigChecksum(data []byte) []byte {
	var sum uint32
	for pair := range slices.Chunk(append(slices.Clone(data), make([]byte, len(data)%2)...), 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	for sum>>16 != 0 {
		sum = sum>>16 + sum&0xffff
	}
	return binary.BigEndian.AppendUint16(nil, ^uint16(sum))
}

// rigPacket builds a frame from its Ethernet type on, and fills in ICMPv6's checksum.
func rigPacket(from, to netip.Addr, protocol byte, payload []byte) []byte {
	if from.Is4() {
		header := slices.Concat([]byte{0x45, 0, 0, byte(20 + len(payload)), 0, 0, 0, 0, 64, protocol, 0, 0}, from.AsSlice(), to.AsSlice())
		copy(header[10:], rigChecksum(header))
		return slices.Concat([]byte{0x08, 0x00}, header, payload)
	}
	ends := slices.Concat(from.AsSlice(), to.AsSlice())
	if payload = slices.Clone(payload); protocol == unix.IPPROTO_ICMPV6 {
		copy(payload[2:], rigChecksum(slices.Concat(ends, []byte{0, byte(len(payload)), 0, protocol}, payload)))
	}
	return slices.Concat([]byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, byte(len(payload)), protocol, 255}, ends, payload)
}

// nextHop is the MAC address of the node on the pod's link.
func (p *rigPod) nextHop() net.HardwareAddr {
	mac, _ := net.ParseMAC(p.result.Interfaces[0].Mac)
	return mac
}

func TestPluginDropsForgedSources(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings + `, "masquerade": false`)
		pod, neighbor := r.add(apps, r.pod()), r.add(apps, r.pod())
		sender, receiver := r.tap(pod.Host), r.tap(r.outside)
		const experimental = 253
		for i, stranger := range rigAddrs("198.51.100.7", "2001:db8:7::7") {
			for _, source := range []netip.Addr{pod.addrs[i], neighbor.addrs[i], stranger} {
				text := []byte("from " + source.String())
				sender.send(pod.nextHop(), rigPacket(source, rigOutside[i], experimental, text))
				if source == pod.addrs[i] && receiver.receive(text, rigPatience) == nil {
					r.t.Fatalf("the pod's own source %s does not pass", source)
				} else if source != pod.addrs[i] && receiver.receive(text, rigSilence) != nil {
					r.t.Errorf("the pod sent as %s", source)
				}
			}
		}
	})
}

func TestPluginKeepsBridgedPodsFromPosingAsOthers(t *testing.T) {
	r := newRig(t)
	apps := r.network(rigDualStack + `, "link": "bridge"`)
	pod, neighbor := r.add(apps, r.pod()), r.add(apps, r.pod())
	sender, receiver := r.tap(pod.Host), r.tap(neighbor.Host)
	arp := func(claims netip.Addr) []byte {
		return slices.Concat([]byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 2}, sender.mac, claims.AsSlice(), receiver.mac, neighbor.addrs[0].AsSlice())
	}
	discovery := func(from netip.Addr, kind byte, rest ...[]byte) []byte {
		return rigPacket(from, neighbor.addrs[1], unix.IPPROTO_ICMPV6, slices.Concat([]byte{kind, 0, 0, 0, 0, 0, 0, 0}, slices.Concat(rest...)))
	}
	linkLocal, router := netip.MustParseAddr("fe80::99"), netip.MustParseAddr("fe80::1")
	tag := []byte{0x81, 0, 0, 0}
	forged := rigPacket(rigGateways[0], neighbor.addrs[0], 253, []byte("forged"))
	for name, c := range map[string]struct {
		frame  []byte
		passes bool
	}{
		"its own ARP":                      {arp(pod.addrs[0]), true},
		"the gateway's ARP":                {arp(rigGateways[0]), false},
		"its own advertisement":            {discovery(pod.addrs[1], 136, pod.addrs[1].AsSlice()), true},
		"its link-local advertisement":     {discovery(linkLocal, 136, linkLocal.AsSlice()), true},
		"the gateway's advertisement":      {discovery(pod.addrs[1], 136, rigGateways[1].AsSlice()), false},
		"the gateway's link-local address": {discovery(linkLocal, 136, router.AsSlice()), false},
		"a solicitation from the gateway":  {discovery(router, 135, neighbor.addrs[1].AsSlice()), false},
		"a router advertisement":           {discovery(linkLocal, 134, make([]byte, 8)), false},
		"a redirect":                       {discovery(linkLocal, 137, make([]byte, 32)), false},
		"a forged source in a VLAN tag":    {slices.Concat(tag, forged), false},
		"a forged source in two":           {slices.Concat(tag, tag, forged), false},
		"a forged source in three":         {slices.Concat(tag, tag, tag, forged), false},
	} {
		mark := c.frame[len(c.frame)-min(len(c.frame)-2, 26):]
		sender.send(receiver.mac, c.frame)
		within := rigSilence
		if c.passes {
			within = rigPatience
		}
		if passed := receiver.receive(mark, within) != nil; passed != c.passes {
			t.Errorf("%s passes: %t", name, passed)
		}
	}
}

func TestPluginKeepsPodsFromTheNodesLoopback(t *testing.T) {
	onEachLink(t, func(r *rig, settings string) {
		apps := r.network(settings)
		pod := r.pod()
		pod.conf.CapabilityArgs["portMappings"] = rigMappings("127.0.0.1", 80)
		r.add(apps, pod)
		var service *net.UDPConn
		r.node.Must(func() (err error) {
			service, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 53})
			return err
		})
		defer service.Close()
		datagram := func(port byte, text string) []byte {
			return append([]byte{0, 99, 0, port, 0, byte(8 + len(text)), 0, 0}, text...)
		}
		inside := r.tap(pod.Host)
		inside.send(pod.nextHop(), rigPacket(pod.addrs[0], rigLoopback[0], unix.IPPROTO_UDP, datagram(53, "loopback")))
		inside.send(pod.nextHop(), rigPacket(pod.addrs[0], rigNode[0], unix.IPPROTO_UDP, datagram(53, "open")))
		r.ok(service.SetDeadline(time.Now().Add(rigPatience)))
		text := make([]byte, 64)
		if n, err := service.Read(text); string(text[:max(n, 0)]) != "open" {
			r.t.Errorf("the node's service first got %q, %v", text[:max(n, 0)], err)
		}

		uplink := r.node.Link("eth0").Attrs().HardwareAddr
		r.tap(r.outside).send(uplink, rigPacket(rigOutside[0], rigLoopback[0], unix.IPPROTO_UDP, datagram(80, "from the link")))
		if inside.receive([]byte("from the link"), rigSilence) != nil {
			r.t.Error("a host on the node's link reached a port that is mapped on 127.0.0.1")
		}
	})
}

// Not every kernel has SCTP sockets, so the first packet of an association is built here.
func TestPluginMapsSCTP(t *testing.T) {
	r := newRig(t)
	pod := r.pod()
	pod.conf.CapabilityArgs["portMappings"] = []sandbox.PortMapping{{HostPort: 80, ContainerPort: 90, Protocol: "sctp"}}
	r.add(r.network(rigDualStack), pod)
	sender, receiver := r.tap(r.outside), r.tap(pod.Host)
	chunk := []byte{1, 0, 0, 20, 't', 'a', 'g', '!', 0, 0, 16, 0, 0, 1, 0, 1, 0, 0, 0, 1}
	toPort := func(port byte) []byte {
		packet := append([]byte{0, 99, 0, port, 0, 0, 0, 0, 0, 0, 0, 0}, chunk...)
		binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
		return packet
	}
	for i := range rigNode {
		sender.send(r.node.Link("eth0").Attrs().HardwareAddr, rigPacket(rigOutside[i], rigNode[i], unix.IPPROTO_SCTP, toPort(80)))
		want := slices.Concat(rigOutside[i].AsSlice(), pod.addrs[i].AsSlice(), toPort(90))
		if receiver.receive(want, rigPatience) == nil {
			t.Errorf("no INIT from %s came to port 90", rigOutside[i])
		}
	}
}

func TestPluginKeepsTheNodesAdvertisedRoute(t *testing.T) {
	r := newUnroutedRig(t)
	router := r.tap(r.outside)
	hasDefault := func() (found bool) {
		r.node.Must(func() error {
			routes, err := netlink.RouteList(nil, netlink.FAMILY_V6)
			found = slices.ContainsFunc(routes, func(route netlink.Route) bool { return route.Protocol == unix.RTPROT_RA })
			return err
		})
		return found
	}
	advertise := func(lifetime byte) {
		t.Helper()
		advert := []byte{134, 0, 0, 0, 64, 0, lifetime, 0, 0, 0, 0, 0, 0, 0, 0, 0}
		for range 500 {
			router.send(net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1},
				rigPacket(netip.MustParseAddr("fe80::99"), netip.IPv6LinkLocalAllNodes(), unix.IPPROTO_ICMPV6, advert))
			if hasDefault() == (lifetime != 0) {
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		t.Fatal("the node ignores router advertisements")
	}
	advertise(7)
	r.add(r.network(rigDualStack), r.pod())
	if !hasDefault() {
		t.Fatal("the node lost its default route")
	}
	advertise(0)
}
