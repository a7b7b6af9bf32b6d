//go:build linux

// Package cni speaks the CNI protocol: it turns a runtime's calls into requests
// to package host, and their outcomes into results and errors.
package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	protocol "github.com/containernetworking/cni/pkg/version"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// Main serves one call from the environment and standard input, and returns the exit code.
func Main() int {
	if os.Getenv("CNI_COMMAND") == "" {
		// Nomad runs every plugin so, and takes the first word that looks like a version.
		fmt.Println("plumbline-cni v" + version.String())
		return 0
	}
	supported := protocol.PluginSupports("0.3.1", "0.4.0", "1.0.0", "1.1.0")
	answerIn, served := protocol.Current(), false
	serve := func(verb func(*skel.CmdArgs) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			answerIn, served = readEnvelope(args.StdinData).CNIVersion, true
			return coded(verb(args))
		}
	}
	verbs := skel.CNIFuncs{Add: serve(add), Del: serve(del), Check: serve(check), GC: serve(gc), Status: serve(status)}
	failure := skel.PluginMainFuncsWithError(verbs, supported, "")
	if failure == nil {
		return 0
	}
	if !served {
		addProtocolRemedy(failure)
	}
	err := json.NewEncoder(os.Stdout).Encode(map[string]any{
		"cniVersion": answerIn, "code": failure.Code, "msg": failure.Msg, "details": failure.Details,
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "plumbline-cni:", failure)
	}
	return 1
}

func add(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		return err
	}
	hairpin, err := jobHairpin(args.Args)
	if err != nil {
		return err
	}
	wiring, err := attach(args, conf.dirs, host.Request{Network: conf.network, Addresses: conf.addresses, Ports: conf.ports, Hairpin: hairpin})
	if err != nil {
		return err
	}
	return types.PrintResult(amend(conf.previous, wiring, args.Netns), conf.CNIVersion)
}

// check repairs. A runtime may destroy a pod whose CHECK fails, so a
// configuration that has gone bad since ADD matters only if the lease is gone too.
func check(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		_, err := attach(args, readEnvelope(args.StdinData).dirs(), host.Request{Network: refuse(err), Repair: true})
		return err
	}
	hairpin, _ := jobHairpin(args.Args) // ADD has refused a bad one
	_, err = attach(args, conf.dirs, host.Request{
		Network: conf.network, Addresses: addressesOf(conf.previous, args.IfName), Ports: conf.ports, Hairpin: hairpin, Repair: true,
	})
	return err
}

func attach(args *skel.CmdArgs, dirs host.Dirs, req host.Request) (*datapath.Wiring, error) {
	// The path is stored, and other processes will judge by it whether the pod lives.
	path, err := filepath.Abs(args.Netns)
	if err == nil {
		req.Netns, err = rtnl.OpenNamespace(path)
	}
	if err != nil {
		return nil, types.NewError(types.ErrInvalidNetNS, err.Error(), "set CNI_NETNS to the path of the container's network namespace")
	}
	defer req.Netns.Close()
	req.Attachment, req.Name = attachment(args), workloadName(args.Args)
	return host.Attach(dirs, req)
}

func attachment(args *skel.CmdArgs) ipam.Attachment {
	return ipam.Attachment{Config: readEnvelope(args.StdinData).Name, Container: args.ContainerID, Interface: args.IfName}
}

// del reads no more of the configuration than it must: it follows ADDs that failed on it.
func del(args *skel.CmdArgs) error {
	args.NetnsOverride = "1" // the namespace is never opened, so skel has no reason to judge it
	return host.Detach(readEnvelope(args.StdinData).dirs(), attachment(args))
}

func gc(args *skel.CmdArgs) error {
	var lists struct {
		Valid []types.GCAttachment `json:"cni.dev/valid-attachments"`
		Older []types.GCAttachment `json:"cni.dev/attachments"`
	}
	if err := json.Unmarshal(args.StdinData, &lists); err != nil {
		return types.NewError(types.ErrDecodingFailure, "cannot read the valid attachments: "+err.Error(),
			"send a list of {containerID, ifname}")
	}
	valid := map[types.GCAttachment]bool{}
	for _, a := range append(lists.Valid, lists.Older...) {
		valid[a] = true
	}
	envelope := readEnvelope(args.StdinData)
	return host.Collect(envelope.dirs(), envelope.Name, func(a ipam.Attachment) bool {
		return valid[types.GCAttachment{ContainerID: a.Container, IfName: a.Interface}]
	})
}

func status(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		return err
	}
	err = host.Ready(conf.dirs, conf.network)
	if _, hasCode := errors.AsType[*types.Error](err); err == nil || hasCode {
		return err
	}
	return types.NewError(types.ErrPluginNotAvailable, err.Error(), "")
}
