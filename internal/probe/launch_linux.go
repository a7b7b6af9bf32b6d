package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/plumbline-cni/plumbline/internal/host"
)

var errInterrupted = errors.New("the probe was interrupted")

// An answer is what the child tells its parent.
type answer struct {
	Report
	Error string
}

// Run makes the probe in a child process, and returns once its pods are gone. SIGINT and SIGTERM cut
// it short. With an error the report has no result, and may still have findings.
func Run(ctx context.Context, r Request) (Report, error) {
	if err := r.complete(); err != nil {
		return Report{}, err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	var stdout, stderr bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe", InsideCommand)
	child.Args[0], child.Stdout, child.Stderr, child.SysProcAttr = os.Args[0], &stdout, &stderr, &syscall.SysProcAttr{Setsid: true}
	// The child works for as long as this stays open, which it cannot past our death.
	lifeline, err := child.StdinPipe()
	if err != nil {
		return Report{}, fmt.Errorf("start the probe: %w", err)
	}
	// Once told to stop, it has the time for one ADD and two DELs.
	child.Cancel, child.WaitDelay = lifeline.Close, 3*callLimit
	if err := child.Start(); err != nil {
		return Report{}, fmt.Errorf("start the probe: %w", err)
	}
	_ = json.NewEncoder(lifeline).Encode(r) // a child that does not hear it ends
	ended := child.Wait()
	var heard answer
	if json.Unmarshal(stdout.Bytes(), &heard) != nil {
		_ = syscall.Kill(-child.Process.Pid, syscall.SIGKILL) // a plugin that it left running would race with the DEL
		died := fmt.Errorf("the probe ended early (%w) %s", ended, bytes.TrimSpace(stderr.Bytes()))
		y, err := openYard(context.WithoutCancel(ctx), r.RunDir)
		if err != nil {
			return Report{}, errors.Join(died, err)
		}
		defer y.close()
		return Report{}, errors.Join(append([]error{died}, y.reclaim()...)...)
	}
	if heard.Error != "" {
		return heard.Report, errors.New(heard.Error)
	}
	return heard.Report, nil
}

// complete fills in the defaults, and makes absolute the paths that a record keeps.
func (r *Request) complete() (err error) {
	r.Timeout, r.BinDirs = cmp.Or(r.Timeout, DefaultTimeout), slices.Clone(r.BinDirs)
	if r.RunDir, err = filepath.Abs(cmp.Or(r.RunDir, host.DefaultRunDir)); err != nil {
		return err
	}
	for i, dir := range r.BinDirs {
		if r.BinDirs[i], err = filepath.Abs(dir); err != nil {
			return err
		}
	}
	return nil
}

// Inside is the child of [Run].
func Inside(stdin io.Reader, stdout io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var r Request
	if err := json.NewDecoder(stdin).Decode(&r); err != nil {
		return fmt.Errorf("read the probe's request: %w\n\trun `plumbline doctor --probe`", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stdin) // however it ends, the parent no longer waits
		cancel()
	}()
	report, err := work(ctx, r)
	switch {
	case errors.Is(err, context.Canceled):
		err = errInterrupted
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w\n\trun as root: the probe makes network namespaces, and runs the node's plugins", err)
	}
	told := answer{Report: report}
	if err != nil {
		told.Error = err.Error()
	}
	return json.NewEncoder(stdout).Encode(told)
}
