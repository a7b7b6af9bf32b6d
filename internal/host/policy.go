//go:build linux

package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	policySocket = "policy.sock" // in the run directory
	// policyLimit is how long the plugin waits for the agent, which should give its reason well before.
	policyLimit = 20 * time.Second
)

// A policyCall is the plugin's question, and then the agent's answer. Without a veth it asks only whether the agent could judge a pod.
type policyCall struct {
	Version int    `json:"version"`
	Veth    string `json:"veth,omitempty"`
	Done    bool   `json:"done,omitempty"`
	Why     string `json:"why,omitempty"`
}

// socketIn names the socket by way of its open directory, as its path may be longer than an address can be.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), policySocket) }

// awaitPolicy returns once the agent has the leased veth's policy in the kernel. Until then the pod is closed. Call it with no lock held.
func (n *node) awaitPolicy(network *plan.Network, veth string) error {
	if !network.Policy {
		return nil
	}
	answer, err := callAgent(n.dirs.Run, policyCall{Version: formatVersion, Veth: veth})
	switch {
	case err != nil:
		return fmt.Errorf("%w: networkPolicy is on, and no agent answers at %s (%w): run `plumbline agent`",
			ErrNotReady, filepath.Join(n.dirs.Run, policySocket), err)
	case !answer.Done:
		return fmt.Errorf("%w: NetworkPolicy cannot be put in force: %s", ErrNotReady, answer.Why)
	}
	return nil
}

func callAgent(runDir string, question policyCall) (answer policyCall, err error) {
	dir, err := os.Open(runDir)
	if err != nil {
		return answer, err
	}
	defer dir.Close()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socketIn(dir)})
	if err == nil {
		defer conn.Close()
		err = errors.Join(conn.SetDeadline(time.Now().Add(policyLimit)), json.NewEncoder(conn).Encode(question))
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err // without the odd path
	}
	return answer, err
}

// A PolicyDesk is where the agent answers the plugin.
type PolicyDesk struct {
	dir      *os.File
	listener *net.UnixListener
}

// OpenPolicyDesk answers until it is closed. admit is called on goroutines of its own, with a
// leased veth or with none, and returns nil once that pod's policy, or all policy, is in force.
func OpenPolicyDesk(runDir string, admit func(veth string) error) (*PolicyDesk, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(runDir)
	if err != nil {
		return nil, err
	}
	d, path := &PolicyDesk{dir: dir}, socketIn(dir)
	if _, err = removeIfThere(path); err == nil {
		d.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen at %s: %w", filepath.Join(runDir, policySocket), err), dir.Close())
	}
	d.listener.SetUnlinkOnClose(false) // by then it may be that of the agent that takes over
	if err := os.Chmod(path, 0o600); err != nil {
		d.Close()
		return nil, err
	}
	go func() {
		for {
			if conn, err := d.listener.Accept(); errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				go answerPlugin(conn, admit)
			} else {
				time.Sleep(100 * time.Millisecond) // out of descriptors
			}
		}
	}()
	return d, nil
}

func answerPlugin(conn net.Conn, admit func(veth string) error) {
	defer conn.Close()
	var question policyCall
	if conn.SetDeadline(time.Now().Add(policyLimit)) != nil || json.NewDecoder(io.LimitReader(conn, 4096)).Decode(&question) != nil {
		return
	}
	answer := policyCall{Version: formatVersion}
	if question.Version > formatVersion {
		answer.Why = "the plugin is newer than the agent: upgrade the agent"
	} else if err := admit(question.Veth); err != nil {
		answer.Why = err.Error()
	} else {
		answer.Done = true
	}
	_ = json.NewEncoder(conn).Encode(answer) // a plugin that hears nothing fails
}

// Reachable is false once the socket has been removed.
func (d *PolicyDesk) Reachable() bool {
	_, err := os.Stat(socketIn(d.dir))
	return err == nil
}

// Close stops taking questions.
func (d *PolicyDesk) Close() {
	_, _ = d.listener.Close(), d.dir.Close() // nothing was written to them
}
