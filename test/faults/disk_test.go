//go:build linux

package faults_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A diskFault befalls a directory of the node's, until it is mended.
type diskFault struct {
	cause, remedy string
	strike        func(t *testing.T, dir string) (mend func())
}

func (f diskFault) words(dir string) []string { return []string{dir, f.cause, f.remedy} }

// fill writes files of the size until there is no room.
func fill(size int) func(*testing.T, string) func() {
	return func(t *testing.T, dir string) func() {
		must(t, os.Mkdir(dir+"/filler", 0o700))
		var err error
		for i := 0; err == nil; i++ {
			err = os.WriteFile(fmt.Sprint(dir, "/filler/", i), make([]byte, size), 0o600)
		}
		if !errors.Is(err, unix.ENOSPC) {
			t.Fatal(err)
		}
		return func() { must(t, os.RemoveAll(dir+"/filler")) }
	}
}

func makeReadOnly(t *testing.T, dir string) func() {
	remount := func(flags uintptr) {
		sandbox.Await(t, "its writers to finish", func() error { return unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "") })
	}
	remount(unix.MS_RDONLY)
	return func() { remount(0) }
}

// onEachDiskFault gives the test a node whose directory of that name is a small file system.
func onEachDiskFault(t *testing.T, name string, test func(t *testing.T, n *node, dir string, fault diskFault)) {
	t.Parallel()
	for kind, fault := range map[string]diskFault{
		"no blocks": {"no space left", "free some space", fill(1 << 20)},
		"no inodes": {"no space left", "free some space", fill(0)},
		"read-only": {"read-only file system", "mount it read-write", makeReadOnly},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			dir := n.path(name)
			must(t, os.Mkdir(dir, 0o700))
			must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=2m,nr_inodes=200"))
			t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
			test(t, n, dir, fault)
		})
	}
}

// refusesFirstUp checks that a fresh node gets neither rules nor a CNI file.
func (n *node) refusesFirstUp(dir string, fault diskFault) {
	n.t.Helper()
	n.write("run/lock", "") // taking the lock makes it
	mend := fault.strike(n.t, dir)
	n.wantUntouched(func() { n.wantRefused(n.upCommand(), fault.words(dir)...) })
	mend()
}

// changeWaitsFor checks that neither node up nor the agent begins a change of the plan, and that the agent
// restores the rules meanwhile, and makes the change once it can.
func (n *node) changeWaitsFor(mend func(), words []string, p *pod) {
	n.t.Helper()
	n.describe("routing: direct")
	var agent *sandbox.Daemon
	n.wantUntouched(func() {
		n.wantRefused(n.upCommand(), words...)
		agent = n.startAgent()
		agent.AwaitLine(words...)
		agent.AwaitLine("observed the node", "ready=true")
	})
	n.FlushRuleset()
	agent.AwaitLine("repaired the node")
	must(n.t, n.serving(p))
	if log := agent.Output(); strings.Contains(log, "plumbline.vx") {
		n.t.Errorf("the agent began the change:\n%s", log)
	}
	mend()
	agent.AwaitLine("removed link plumbline.vx")
	agent.AwaitLine("wrote", "plan.json")
	must(n.t, n.serving(p))
}

func TestAStateDirectoryThatTakesNoWriting(t *testing.T) {
	onEachDiskFault(t, "state", func(t *testing.T, n *node, dir string, fault diskFault) {
		n.refusesFirstUp(dir, fault)
		network := n.managed()
		old := n.start(network)
		mend := fault.strike(t, dir)
		p := n.start(network)
		must(t, old.del())
		if fault.cause == "read-only file system" {
			n.wantUntouched(func() { n.wantRefused(n.downCommand(), fault.words(dir)...) })
		}
		n.changeWaitsFor(mend, fault.words(dir), p)
	})
}

func TestARunDirectoryThatTakesNoWriting(t *testing.T) {
	onEachDiskFault(t, "run", func(t *testing.T, n *node, dir string, fault diskFault) {
		n.refusesFirstUp(dir, fault)
		network := n.managed()
		staying := n.start(network)
		alone := n.holdings()
		leaving, coming := n.start(network), n.pod(network)

		mend := fault.strike(t, dir)
		n.wantUntouched(func() {
			n.wantError(coming.add(), types.ErrIOFailure, fault.words(dir)...)
			n.wantError(n.pod(n.standalone(88, "bridge")).add(), types.ErrTryAgainLater, fault.words(dir)...)
			must(t, coming.del())
			must(t, staying.add())
		})
		n.FlushRuleset()
		must(t, staying.check())
		must(t, n.serving(staying, leaving))

		// The pod goes in any case, and its lease if it can.
		if err := leaving.del(); fault.cause == "read-only file system" {
			n.wantError(err, types.ErrIOFailure, fault.words(dir)...)
		} else {
			must(t, err)
		}
		n.FlushRuleset()
		must(t, staying.check())
		mend()
		must(t, leaving.del())
		n.wantHoldings(alone)
		must(t, coming.add())
		n.changeWaitsFor(fault.strike(t, dir), fault.words(dir), coming)
	})
}

func TestHostLocalsDirectoryThatTakesNoWriting(t *testing.T) {
	onEachDiskFault(t, "cni", func(t *testing.T, n *node, dir string, fault diskFault) {
		network := n.dropIn()
		staying, coming := n.start(network), n.pod(network)
		mend := fault.strike(t, dir)
		n.wantUntouched(func() { n.wantError(coming.add(), types.ErrIOFailure, fault.words(dir)...) })
		mend()
		must(t, coming.add())
		must(t, n.serving(staying, coming))
	})
}
