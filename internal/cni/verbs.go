//go:build linux

package cni

import (
	"encoding/json"
	"errors"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
)

func add(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData, args.Args)
	if err != nil {
		return err
	}
	hairpin, err := jobHairpin(args.Args)
	if err != nil {
		return err
	}
	wiring, err := attach(args, conf.dirs, host.Request{
		Network: conf.network, Addresses: conf.addresses, Ports: conf.ports, Hairpin: hairpin, MAC: conf.mac, DefaultRoute: conf.defaultRoute,
	})
	if err != nil {
		return err
	}
	return types.PrintResult(amend(conf.previous, wiring, args.Netns), conf.CNIVersion)
}

// check repairs. A runtime may destroy a pod whose CHECK fails, so a
// configuration that has gone bad since ADD matters only if the lease is gone too.
func check(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData, args.Args)
	if err != nil {
		_, err := attach(args, readEnvelope(args.StdinData).dirs(), host.Request{Network: refuse(err), Repair: true})
		return err
	}
	hairpin, _ := jobHairpin(args.Args) // ADD has refused a bad one
	_, err = attach(args, conf.dirs, host.Request{
		Network: conf.network, Addresses: addressesOf(conf.previous, args.IfName), Ports: conf.ports, Hairpin: hairpin, Repair: true,
		MAC: conf.mac, DefaultRoute: conf.defaultRoute,
	})
	return err
}

func openNetns(args *skel.CmdArgs) (ns *rtnl.Namespace, err error) {
	// The path is stored, and other processes will judge by it whether the pod lives.
	path, err := filepath.Abs(args.Netns)
	if err == nil {
		ns, err = rtnl.OpenNamespace(path)
	}
	if err != nil {
		return nil, types.NewError(types.ErrInvalidNetNS, err.Error(), "set CNI_NETNS to the path of the container's network namespace")
	}
	return ns, nil
}

func attach(args *skel.CmdArgs, dirs host.Dirs, req host.Request) (wiring *datapath.Wiring, err error) {
	if req.Netns, err = openNetns(args); err != nil {
		return nil, err
	}
	defer req.Netns.Close()
	req.Attachment, req.Name, req.Workload = attachment(args), workloadName(args.Args), workload(args.Args)
	return host.Attach(dirs, req)
}

func attachment(args *skel.CmdArgs) ipam.Attachment {
	return ipam.Attachment{Config: readEnvelope(args.StdinData).Name, Container: args.ContainerID, Interface: args.IfName}
}

// del reads no more of the configuration than it must: it follows ADDs that failed on it.
func del(args *skel.CmdArgs) error {
	return host.Detach(readEnvelope(args.StdinData).dirs(), attachment(args))
}

func gc(args *skel.CmdArgs) error { return collect(args, readEnvelope(args.StdinData).dirs()) }

func validAttachments(config []byte) (map[types.GCAttachment]bool, error) {
	var lists struct {
		Valid []types.GCAttachment `json:"cni.dev/valid-attachments"`
		Older []types.GCAttachment `json:"cni.dev/attachments"`
	}
	if err := json.Unmarshal(config, &lists); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "cannot read the valid attachments: "+err.Error(),
			"send a list of {containerID, ifname}")
	}
	valid := map[types.GCAttachment]bool{}
	for _, a := range append(lists.Valid, lists.Older...) {
		valid[a] = true
	}
	return valid, nil
}

func collect(args *skel.CmdArgs, dirs host.Dirs) error {
	valid, err := validAttachments(args.StdinData)
	if err != nil {
		return err
	}
	return host.Collect(dirs, readEnvelope(args.StdinData).Name, func(a ipam.Attachment) bool {
		return valid[types.GCAttachment{ContainerID: a.Container, IfName: a.Interface}]
	})
}

func status(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData, args.Args)
	if err != nil {
		return err
	}
	return unavailable(host.Ready(conf.dirs, conf.network))
}

// unavailable gives an error the code with which STATUS says that an ADD would fail.
func unavailable(err error) error {
	if _, hasCode := errors.AsType[*types.Error](err); err == nil || hasCode {
		return err
	}
	return types.NewError(types.ErrPluginNotAvailable, err.Error(), "")
}
