//go:build linux

package rtnl

import (
	"bytes"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
)

// HairpinPorts tells, by link index, which bridge ports of the calling thread's
// namespace have the hairpin flag. The library would dump them all once for each.
func HairpinPorts() (map[int]bool, error) {
	replies, err := whole("bridge ports", func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
		request.AddData(nl.NewIfInfomsg(unix.AF_BRIDGE))
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	})
	flags := map[int]bool{}
	for _, r := range replies {
		mode := nfnetlink.Attrs(r[unix.SizeofIfInfomsg:]).Get(unix.IFLA_PROTINFO).Get(unix.IFLA_BRPORT_MODE)
		flags[int(nl.DeserializeIfInfomsg(r).Index)] = bytes.Equal(mode, []byte{1})
	}
	return flags, err
}
