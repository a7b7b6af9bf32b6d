package namespace_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func TestPrepareRefusesNamespacesInUse(t *testing.T) {
	if err := namespace.Prepare(); err == nil {
		t.Error("a second Prepare hid /run again")
	}
}

func TestAChildOutlivesTheThreadThatStartedIt(t *testing.T) {
	cmd := exec.Command("cat")
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	namespace.Isolate(cmd)
	var wait func() error
	onDoomedThread(func() { wait, err = namespace.Start(cmd) })
	if err != nil {
		t.Fatal(err)
	}
	for range 50 {
		onDoomedThread(func() {})
	}
	if err := errors.Join(input.Close(), wait()); err != nil {
		t.Error(err)
	}
}

// onDoomedThread runs f on a thread that Go then ends.
func onDoomedThread(f func()) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer close(done)
		f()
	}()
	<-done
}

func TestANetIsMountedUntilClosed(t *testing.T) {
	const path = "/run/netns/once"
	n, err := namespace.NewBare(path)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := namespace.New(path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second namespace at one path gave %v", err)
	}
	loopbackIsUp := func() bool {
		lo, err := net.InterfaceByName("lo")
		return err == nil && lo.Flags&net.FlagUp != 0
	}
	var inside bool
	if err := n.Do(func() error { inside = loopbackIsUp(); return nil }); err != nil || inside || !loopbackIsUp() {
		t.Errorf("lo is up inside: %t, and afterwards: %t; %v", inside, loopbackIsUp(), err)
	}
	if err := errors.Join(n.Close(), n.Close()); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Close: %v", err)
	}
}
