package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/filestate"
)

// Run keeps the node set up until ctx ends. It fails only if it cannot start: later
// faults are logged and tried again. It changes the node from the calling goroutine alone.
func Run(ctx context.Context, c Config) error {
	l, err := newLoop(c)
	if err != nil {
		return err
	}
	defer l.kernel.Close()
	defer l.stopAllocating()
	if c.Listen != "" {
		listener, err := net.Listen("tcp", c.Listen)
		if err != nil {
			return fmt.Errorf("%w\n\tif another agent runs here, stop it; or else name another address with --listen", err)
		}
		server := &http.Server{Handler: l.status.handler(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // it ends when the server is closed
		c.Log.Info("serving /healthz, /readyz and /metrics", "address", listener.Addr().String())
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	if o := c.Orchestrator; o != nil {
		roster := l.roster
		if c.MembersFile != "" {
			roster = newRoster(func(error) {}) // the file has the say, and the orchestrator is only told
		}
		helpers.Go(func() { o.Watch(ctx, roster) })
		helpers.Go(func() { publish(ctx, o, l.reports, l.status) })
	}
	defer l.stopEnforcer()
	l.run(ctx)
	c.Log.Info("stopping; the node stays as it is")
	return nil
}

func newLoop(c Config) (_ *loop, err error) {
	l := &loop{Config: c, status: newStatus(c.Log), reports: make(mailbox, 1), files: c.Spec.files, next: c.Spec, members: newMembership(bounds{})}
	l.roster = newRoster(func(err error) { l.status.outcome(membersPart, err) })
	l.allocation = newAllocation(l.status)
	l.policyNews, l.Request.Enforced = make(chan struct{}, 1), c.Policies != nil
	l.describe(c.Spec)
	if l.Request.Dirs, err = c.Request.Dirs.For(c.Spec.Cluster.Orchestrator.V); err != nil {
		return nil, err
	}
	if pool := c.Request.Pool; pool != "" {
		if _, err := c.Spec.Cluster.Pool(pool); err != nil {
			return nil, err
		}
	}
	if c.MembersFile != "" {
		l.membersFile = filestate.Of(c.MembersFile)
		if err := l.readMembersFile(); err != nil {
			return nil, err
		}
	}
	if l.kernel, err = datapath.Open(); err != nil {
		return nil, err
	}
	if _, err := l.kernel.Stamp(); err != nil {
		l.kernel.Close()
		if errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("%w\n\trun the agent as root, or with CAP_NET_ADMIN", err)
		}
		return nil, err
	}
	return l, nil
}

// tellSystemd lets the units that are ordered after ours start. Nomad reads CNI files only when it does.
func tellSystemd() error {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", path)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	_, err = conn.Write([]byte("READY=1"))
	return err
}
