//go:build linux

package cni

import "runtime"

// useOneProcessor suits a process that makes one call, step by step. With more,
// the runtime wakes an idle thread for every answer from the kernel.
func useOneProcessor() { runtime.GOMAXPROCS(1) }

// growStack(0) makes room for the netlink library's 64 kB buffer while the stack is
// shallow. Moving a deep one pages in the tables of every function that is on it.
//
//go:noinline
func growStack(i int) byte {
	if i == 0 {
		return 0
	}
	// Never reached, but the frame is reserved on entry.
	var room [100 << 10]byte
	room[i] = 1
	return room[i/2]
}
