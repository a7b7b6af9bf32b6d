//go:build linux

package cni

import (
	"fmt"

	types100 "github.com/containernetworking/cni/pkg/types/100"
)

const loopback = "lo"

func (s *standIn) addLoopback(bool) (*types100.Result, error) {
	var d decoder
	top := s.keys(&d)
	d.object("runtimeConfig.", top["runtimeConfig"], nil, nil)
	result := d.previous(top["prevResult"], nil)
	if err := d.err(); err != nil {
		return nil, err
	}
	ns, err := openNetns(s.CmdArgs)
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	link, err := ns.Need(loopback)
	if err != nil {
		return nil, err
	}
	if err := ns.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("bring up lo in %s: %w", s.Netns, err)
	}
	if top["prevResult"] != nil {
		return result, nil
	}
	result.Interfaces = []*types100.Interface{{Name: loopback, Mac: "00:00:00:00:00:00", Sandbox: s.Netns}}
	addresses, err := ns.Addresses(link)
	for _, a := range addresses {
		if a.IP.IsLoopback() {
			result.IPs = append(result.IPs, &types100.IPConfig{Interface: new(0), Address: *a.IPNet})
		}
	}
	return result, err
}

func (s *standIn) delLoopback() error {
	ns, _ := openNetns(s.CmdArgs)
	if ns == nil {
		return nil // lo has gone with its namespace
	}
	defer ns.Close()
	link, err := ns.Need(loopback)
	if err != nil {
		return err
	}
	return ns.LinkSetDown(link)
}
