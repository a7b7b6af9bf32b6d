//go:build linux

// Package cni speaks the CNI protocol: it turns a runtime's calls into requests
// to package host, and their outcomes into results and errors. Under the name of
// one of five reference plugins, it takes that plugin's configuration.
package cni

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	protocol "github.com/containernetworking/cni/pkg/version"

	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// callLimit bounds a whole call. Nomad sets no deadline, and starts and stops nothing else
// meanwhile. Each lock and wait has a shorter limit of its own, and a better message.
const callLimit = 45 * time.Second

// referenceVersion is the release of the reference plugins that the stand-ins follow.
// Nomad places bridge jobs only from 0.4.0, and sends CHECK only from 1.3.0.
const referenceVersion = "v1.10.0"

// Main serves one call from the environment and standard input, and returns the exit code.
func Main() int {
	name := filepath.Base(os.Args[0])
	standsIn := slices.Contains(host.StandIns(), name)
	if os.Getenv("CNI_COMMAND") == "" {
		// Nomad runs every plugin so, and takes the first word that looks like a version.
		if standsIn {
			fmt.Printf("CNI %s plugin %s as provided by ", name, referenceVersion)
		}
		fmt.Println("plumbline-cni v" + version.String())
		return 0
	}
	verbs := skel.CNIFuncs{Add: add, Del: del, Check: check, GC: gc, Status: status}
	supported := protocol.PluginSupports("0.3.1", "0.4.0", "1.0.0", "1.1.0")
	if standsIn {
		verbs, supported = standInVerbs(name, filepath.Dir(os.Args[0])), protocol.All
	}
	useOneProcessor()
	return run(verbs, supported, callLimit, os.Stdout)
}

// run gives up on a call that takes longer than the limit. Exiting in the middle of one
// is safe, as a crash is: the lease is stored first, and the next call finishes or undoes it.
func run(verbs skel.CNIFuncs, supported protocol.PluginInfo, limit time.Duration, out io.Writer) int {
	var asked atomic.Value // the version to answer in, once the library has let the call through
	serve := func(verb func(*skel.CmdArgs) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			// Each verb that uses the namespace judges it itself. The library would only after the verb, and by this
			// process's PID, which means another or none where /proc is that of another PID namespace.
			args.NetnsOverride = "1"
			asked.Store(readEnvelope(args.StdinData).CNIVersion)
			return coded(verb(args))
		}
	}
	done := make(chan *types.Error, 1)
	go func() {
		growStack(0)
		failure := skel.PluginMainFuncsWithError(skel.CNIFuncs{
			Add: serve(verbs.Add), Del: serve(verbs.Del), Check: serve(verbs.Check), GC: serve(verbs.GC), Status: serve(verbs.Status),
		}, supported, "")
		if failure != nil && asked.Load() == nil {
			addProtocolRemedy(failure)
		}
		done <- failure
	}()
	var failure *types.Error
	select {
	case failure = <-done:
	case <-time.After(limit):
		failure = types.NewError(types.ErrTryAgainLater, fmt.Sprintf("the call did not finish in %s", limit),
			"see that standard input is closed, that the files it names can be read, and what the kernel's log says")
	}
	if failure == nil {
		return 0
	}
	answerIn, _ := asked.Load().(string)
	err := json.NewEncoder(out).Encode(map[string]any{
		"cniVersion": cmp.Or(answerIn, protocol.Current()), "code": failure.Code, "msg": failure.Msg, "details": failure.Details,
	})
	if err != nil {
		warn(failure.Error())
	}
	return 1
}

// warn writes to standard error, which runtimes pass to their own logs.
func warn(lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(os.Stderr, "plumbline-cni:", line)
	}
}
