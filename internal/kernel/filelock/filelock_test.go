//go:build linux

package filelock

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestGivingUpLeavesNeitherTheLockNorACrowd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "lock")
	held, err := Acquire(path, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	before := runtime.NumGoroutine()
	for range 20 {
		if _, err := Acquire(path, 2*time.Millisecond); !errors.Is(err, ErrHeld) {
			t.Fatalf("Acquire = %v", err)
		}
	}
	if more := runtime.NumGoroutine() - before; more > 1 {
		t.Errorf("%d goroutines still wait", more)
	}
	if err := held.Close(); err != nil {
		t.Fatal(err)
	}
	next, err := Acquire(path, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer next.Close()
}

func TestOneHoldsItThoughHoldersRemoveTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	var holders atomic.Int32
	var group sync.WaitGroup
	for i := range 50 {
		group.Go(func() {
			file, err := Acquire(path, time.Minute)
			if err != nil {
				t.Error(err)
				return
			}
			defer file.Close()
			if holders.Add(1) != 1 {
				t.Error("two hold the lock")
			}
			time.Sleep(time.Millisecond)
			if holders.Add(-1); i%3 == 0 {
				if err := os.Remove(path); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
}
