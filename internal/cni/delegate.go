//go:build linux

package cni

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

// delegateLimit leaves time for a DHCP server, and then for undoing the call.
const delegateLimit = 30 * time.Second

// find returns the first plugin of the name in CNI_PATH that is not one of ours.
func (s *standIn) find(name string) (string, error) {
	self, _ := os.Stat("/proc/self/exe")
	for _, dir := range filepath.SplitList(s.Path) {
		path := filepath.Join(dir, name)
		target, _ := filepath.EvalSymlinks(path)
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() && !os.SameFile(info, self) && filepath.Base(target) != "plumbline-cni" && !strings.Contains(name, "/") {
			return path, nil
		}
	}
	return "", types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf("there is no plugin %q in %s, other than Plumbline's", name, s.Path),
		"install it, or add its directory to the runtime's plugin path")
}

// delegate passes the call on to another plugin, as the verb, and returns what that printed.
// The library's own way would bring an HTTP client into the plugin.
func (s *standIn) delegate(name, verb string) ([]byte, error) {
	path, err := s.find(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), delegateLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, path)
	cmd.Env, cmd.Stdin, cmd.WaitDelay = append(os.Environ(), "CNI_COMMAND="+verb), bytes.NewReader(s.StdinData), time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Not our own standard error: the runtime would wait for any child that outlives us to close it.
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	_, _ = os.Stderr.Write(stderr.Bytes())
	var failure types.Error
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, types.NewError(types.ErrTryAgainLater, fmt.Sprintf("plugin %s did not answer in %s", name, delegateLimit), "see what it waits for")
	case json.Unmarshal(output, &failure) == nil && failure.Msg != "":
		return nil, &failure
	}
	return nil, fmt.Errorf("run %s: %w: %.200q", path, err, stderr.Bytes())
}
