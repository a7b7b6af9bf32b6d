//go:build linux

package rtnl

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// A Peer is the end of a veth that lies in another namespace.
type Peer struct {
	MTU       int
	Addresses []netip.Addr
}

// Peers reads the far ends of veths, by the near ends' indexes. It asks by the ids that the calling
// thread's namespace has for the others, so it needs no path to them. One that has just gone is left out.
func Peers(veths []netlink.Link) (map[int]Peer, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	defer socket.Close()
	// Or a dump of addresses would ignore the id.
	if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		return nil, fmt.Errorf("set up a routing socket: %w", err)
	}
	sockets := map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	peers := map[int]Peer{}
	for _, veth := range veths {
		peer, err := readPeer(sockets, veth.Attrs())
		switch {
		case errors.Is(err, unix.ENODEV), errors.Is(err, unix.EINVAL):
		case err != nil:
			return nil, fmt.Errorf("read the far end of %s: %w", veth.Attrs().Name, err)
		default:
			peers[veth.Attrs().Index] = peer
		}
	}
	return peers, nil
}

func readPeer(sockets map[int]*nl.SocketHandle, near *netlink.LinkAttrs) (peer Peer, _ error) {
	ask := func(kind, flags int, head nl.NetlinkRequestData, idAttr int) ([][]byte, error) {
		request := nl.NewNetlinkRequest(kind, flags)
		request.Sockets = sockets
		request.AddData(head)
		request.AddData(nl.NewRtAttr(idAttr, nl.Uint32Attr(uint32(near.NetNsID))))
		return request.Execute(unix.NETLINK_ROUTE, 0)
	}
	link := nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(near.ParentIndex)
	replies, err := ask(unix.RTM_GETLINK, 0, link, unix.IFLA_TARGET_NETNSID)
	if err != nil {
		return peer, err
	}
	for _, r := range replies {
		peer.MTU = int(nl.NativeEndian().Uint32(nfnetlink.Attrs(r[unix.SizeofIfInfomsg:]).Get(unix.IFLA_MTU)))
	}
	replies, err = whole("addresses", func() ([][]byte, error) {
		return ask(unix.RTM_GETADDR, unix.NLM_F_DUMP, nl.NewIfAddrmsg(unix.AF_UNSPEC), unix.IFA_TARGET_NETNSID)
	})
	for _, r := range replies {
		attrs := nfnetlink.Attrs(r[unix.SizeofIfAddrmsg:])
		own := attrs.Get(unix.IFA_LOCAL)
		if own == nil {
			own = attrs.Get(unix.IFA_ADDRESS)
		}
		if a, ok := netip.AddrFromSlice(own); ok && int(nl.DeserializeIfAddrmsg(r).Index) == near.ParentIndex && (a.Is4() || !a.IsLinkLocalUnicast()) {
			peer.Addresses = append(peer.Addresses, a)
		}
	}
	return peer, err
}

// BridgeCallsNetfilter reports whether the bridge itself, whatever the sysctls say, passes IPv4 and IPv6 to netfilter.
func BridgeCallsNetfilter(index int) (ipv4, ipv6 bool, err error) {
	request, link := nl.NewNetlinkRequest(unix.RTM_GETLINK, 0), nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(index)
	request.AddData(link)
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	for _, r := range replies {
		data := nfnetlink.Attrs(r[unix.SizeofIfInfomsg:]).Get(unix.IFLA_LINKINFO).Get(unix.IFLA_INFO_DATA)
		ipv4, ipv6 = string(data.Get(unix.IFLA_BR_NF_CALL_IPTABLES)) == "\x01", string(data.Get(unix.IFLA_BR_NF_CALL_IP6TABLES)) == "\x01"
	}
	return ipv4, ipv6, err
}
