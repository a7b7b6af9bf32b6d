//go:build linux

package faults_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// steps are the system calls by which a program changes the node. A timer would seldom fall between
// two that are microseconds apart, and less still on a loaded machine, so the kernel holds the program at each.
var steps = map[uint32]string{
	unix.SYS_SENDTO: "netlink", unix.SYS_SENDMSG: "netlink", unix.SYS_WRITE: "write",
	unix.SYS_SYMLINKAT: "symlink", unix.SYS_RENAMEAT: "rename", unix.SYS_UNLINKAT: "unlink",
}

var errKilled = errors.New("killed")

// A killer runs programs, and sends SIGKILL once they have taken so many steps. It serves libcni too.
type killer struct {
	invoke.DefaultExec
	host *sandbox.Host
	// allowed is negative for no limit.
	allowed, taken int
	// before names the step that the kill came before.
	before string
}

func (k *killer) ExecPlugin(_ context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	out, err := k.run([]string{path}, env, stdin)
	if failure := new(types.Error); err != nil && k.before == "" && json.Unmarshal(out, failure) == nil {
		return nil, failure
	}
	return out, err
}

func memoryFile(data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "stream")
	_, err = file.WriteAt(data, 0)
	return file, err
}

// run returns the program's standard output.
func (k *killer) run(args, env []string, stdin []byte) ([]byte, error) {
	var streams []*os.File
	for _, data := range [][]byte{stdin, nil, nil} {
		file, err := memoryFile(data)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		streams = append(streams, file)
	}
	in, out, log := streams[0], streams[1], streams[2]
	var listener, process, pid int
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{in.Fd(), out.Fd(), log.Fd()}, Sys: &syscall.SysProcAttr{PidFD: &process}}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: a thread cannot shed its filter
		started <- k.host.Do(func() (err error) {
			if listener, err = holdAtSteps(); err == nil {
				// Not os/exec: that writes to the log of go test's cache, and this thread would be held too.
				pid, err = syscall.ForkExec(args[0], args, attr)
			}
			return err
		})
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	k.supervise(listener, process)
	var status unix.WaitStatus
	_, errWait := unix.Wait4(pid, &status, 0, nil)
	output, errOut := io.ReadAll(io.NewSectionReader(out, 0, math.MaxInt32))
	logged, errLog := io.ReadAll(io.NewSectionReader(log, 0, math.MaxInt32))
	err := errors.Join(errOut, errLog, errWait, unix.Close(listener), unix.Close(process))
	switch {
	case err == nil && k.before != "":
		err = errKilled
	case err == nil && status != 0:
		err = fmt.Errorf("%s ended with the status %#x: %s", args[0], status, logged)
	}
	return output, err
}

// supervise returns once the program is killed or has ended.
func (k *killer) supervise(listener, process int) {
	ioctl := func(request uintptr, arg unsafe.Pointer) bool {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(arg))
		return errno == 0 // a signal can withdraw the step, which then comes again
	}
	for {
		ready := []unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}, {Fd: int32(listener), Events: unix.POLLIN}}
		if _, _ = unix.Poll(ready, -1); ready[0].Revents != 0 {
			return
		}
		var held struct { // seccomp_notif
			id         uint64
			_, _, call uint32
			_          [60]byte
		}
		if ready[1].Revents&unix.POLLIN == 0 || !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&held)) {
			continue
		}
		if k.taken == k.allowed {
			k.before = steps[held.call]
			_ = unix.PidfdSendSignal(process, unix.SIGKILL, nil, 0) // it is held, so it has not ended
			return
		}
		answer := struct { // seccomp_notif_resp
			id, _    uint64
			_, flags uint32
		}{id: held.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) {
			k.taken++
		}
	}
}

// holdAtSteps has the calling thread's children wait at each step for an answer on the listener.
func holdAtSteps() (listener int, err error) {
	const callOffset, firstArgOffset, thirdArgOffset, wakeUpSize = 0, 16, 32, 8
	hold, allow := bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: callOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_WRITE, SkipFalse: 7},
		// A kill must not hide a panic.
		bpf.LoadAbsolute{Off: firstArgOffset, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(unix.Stderr), SkipFalse: 1}, allow,
		// Go's runtime wakes itself by such writes, on this thread too.
		bpf.LoadAbsolute{Off: thirdArgOffset, Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: wakeUpSize, SkipFalse: 1}, allow, hold,
	}
	for call := range steps {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: call, SkipFalse: 1}, hold)
	}
	raw, err := bpf.Assemble(append(program, allow))
	if err != nil {
		return 0, err
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return 0, fmt.Errorf("install a seccomp filter: %w", errno)
	}
	return int(fd), nil
}
