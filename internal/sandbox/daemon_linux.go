package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// awaitLimit is how long [Await] waits. It is generous, for the sake of loaded machines.
const awaitLimit = 2 * time.Minute

// Await polls until the condition returns nil.
func Await(tb testing.TB, what string, condition func() error) {
	tb.Helper()
	deadline := time.Now().Add(awaitLimit)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("waited %s for %s: %v", awaitLimit, what, err)
		}
		time.Sleep(pause)
	}
}

// WriteFile writes a file and the directories above it, and returns its path.
func WriteFile(tb testing.TB, path, text string) string {
	tb.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tb.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		tb.Fatal(err)
	}
	return path
}

// A Daemon is a program that runs until it is stopped, or its test ends.
type Daemon struct {
	*os.Process
	tb    testing.TB
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

// Start runs a program in the host. Of the test's environment it gets only PATH. A failed test shows the end of its log.
func (h *Host) Start(name string, c Command) *Daemon {
	h.tb.Helper()
	log, err := os.CreateTemp("/run", name+"-log-")
	if err != nil {
		h.tb.Fatal(err)
	}
	defer log.Close()
	d := &Daemon{tb: h.tb, cmd: exec.Command(c.Args[0], c.Args[1:]...), log: log.Name(), ended: make(chan struct{})}
	d.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1"}, c.Env...)
	d.cmd.Stdout, d.cmd.Stderr, d.cmd.Dir = log, log, "/run"
	h.Must(d.cmd.Start)
	d.Process = d.cmd.Process
	go func() {
		_ = d.cmd.Wait() // Stop reports the code
		close(d.ended)
	}()
	h.tb.Cleanup(func() {
		d.Stop(syscall.SIGKILL)
		if lines := strings.Split(d.Output(), "\n"); h.tb.Failed() {
			var end strings.Builder
			for _, line := range lines[max(0, len(lines)-15):] {
				fmt.Fprintf(&end, "%.400s\n", line)
			}
			h.tb.Logf("%s ended its log with:\n%s", name, &end)
		}
	})
	return d
}

// Stop sends the signal, waits for the program to end, and returns its exit code.
func (d *Daemon) Stop(signal os.Signal) int {
	d.tb.Helper()
	_ = d.Signal(signal) // it may have ended
	select {
	case <-d.ended:
	case <-time.After(awaitLimit):
		d.tb.Fatalf("%s outlived %s by %s", d.cmd, signal, awaitLimit)
	}
	return d.cmd.ProcessState.ExitCode()
}

// Output is all that the program has written.
func (d *Daemon) Output() string {
	text, err := os.ReadFile(d.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// AwaitLine waits until the program has written a line that holds all the texts.
func (d *Daemon) AwaitLine(texts ...string) {
	d.tb.Helper()
	Await(d.tb, "a line in the log", func() error {
		for line := range strings.Lines(d.Output()) {
			holdsAll := true
			for _, text := range texts {
				holdsAll = holdsAll && strings.Contains(line, text)
			}
			if holdsAll {
				return nil
			}
		}
		return fmt.Errorf("none holds %q", texts)
	})
}
