package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

// The descriptors that the lab's process inherits. Its standard ones are the user's, for a shell.
const (
	requestFD = 3 + iota
	replyFD
	pluginFD
)

const pluginName = "plumbline-cni"

type reply struct {
	Result *Result
	Error  string
}

// Run runs a lab in a process of its own. That process is the first of its PID
// namespace and dies with this one, and all that the lab makes lives in its
// namespaces and memory, so nothing outlasts it however it ends.
func Run(request Request, term Terminal) (*Result, error) {
	plugin, err := openPlugin()
	if err != nil {
		return nil, err
	}
	defer plugin.Close()
	requestOut, requestIn, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer requestIn.Close()
	replyOut, replyIn, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requestOut.Close())
	}
	defer replyOut.Close()

	cmd := exec.Command("/proc/self/exe", InsideCommand)
	cmd.Args[0], cmd.Stderr, cmd.ExtraFiles = "plumbline", term.Err, []*os.File{requestOut, replyIn, plugin}
	if request.Shell != "" {
		cmd.Stdin, cmd.Stdout = term.In, term.Out
	}
	namespace.Isolate(cmd)
	wait, err := namespace.Start(cmd)
	if closed := errors.Join(requestOut.Close(), replyIn.Close()); err != nil || closed != nil {
		return nil, forbidden(errors.Join(err, closed))
	}
	sendErr := json.NewEncoder(requestIn).Encode(request)
	if sendErr != nil { // or the lab would wait for the rest
		sendErr = errors.Join(sendErr, requestIn.Close())
	}
	var answer reply
	readErr := json.NewDecoder(replyOut).Decode(&answer)
	switch waitErr := wait(); {
	case answer.Error != "":
		return nil, errors.New(answer.Error)
	case answer.Result == nil:
		return nil, fmt.Errorf("the lab ended without a result: %w", errors.Join(waitErr, sendErr, readErr))
	}
	return answer.Result, nil
}

// openPlugin finds the plugin that belongs to this program.
func openPlugin() (*os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program: %w", err)
	}
	if f, err := os.Open(filepath.Join(filepath.Dir(self), pluginName)); err == nil {
		return f, nil
	}
	path, err := exec.LookPath(pluginName)
	if err != nil {
		return nil, fmt.Errorf("the lab needs %s\n\tput it in %s, or on the PATH; make build gives both programs", pluginName, filepath.Dir(self))
	}
	return os.Open(path)
}

// forbidden adds the remedy to a refusal of namespaces.
func forbidden(err error) error {
	for _, refusal := range []error{syscall.EPERM, syscall.EACCES, syscall.ENOSPC, syscall.EUSERS, syscall.EINVAL, syscall.EROFS} {
		if errors.Is(err, refusal) {
			return fmt.Errorf(`the lab needs user namespaces, and this system refuses them: %w
	run it with sudo, or allow them with the setting that your system has:
	  sysctl user.max_user_namespaces=15000 user.max_net_namespaces=15000
	  sysctl kernel.apparmor_restrict_unprivileged_userns=0   (Ubuntu 23.10 and later)
	  sysctl kernel.unprivileged_userns_clone=1               (older Debian)
	in a container, start it with --privileged; check and explain need none of this`, err)
		}
	}
	return err
}

// forbiddenIfDenied is forbidden for errors of the build, where other codes mean other things.
func forbiddenIfDenied(err error) error {
	if errors.Is(err, syscall.EINVAL) {
		return err
	}
	return forbidden(err)
}

// Inside is the lab's own process. It refuses to run unless [Run] started it.
func Inside(term Terminal) error {
	var answer reply
	err := namespace.Prepare()
	if err != nil && os.Getpid() != 1 {
		return fmt.Errorf("%w\n\tuse plumbline lab", err)
	}
	for fd := requestFD; fd <= pluginFD; fd++ {
		syscall.CloseOnExec(fd)
	}
	var request Request
	if unread := json.NewDecoder(os.NewFile(requestFD, "request")).Decode(&request); unread != nil {
		return fmt.Errorf("read the lab's request: %w", unread)
	}
	if err != nil {
		err = forbidden(err)
	} else {
		answer.Result, err = runInside(request, term)
	}
	if err != nil {
		answer = reply{Error: err.Error()}
	}
	return json.NewEncoder(os.NewFile(replyFD, "reply")).Encode(answer)
}

func runInside(request Request, term Terminal) (*Result, error) {
	// The programs are copied, as the lab's own /run may hide where they are.
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	if err := errors.Join(install("plumbline", self), install(pluginName, os.NewFile(pluginFD, pluginName))); err != nil {
		return nil, fmt.Errorf("copy the programs into the lab: %w", err)
	}
	l, err := build(request, rootDir, term.Err)
	if err != nil {
		return nil, err
	}
	if err := l.startNodes(); err != nil {
		return nil, err
	}
	if request.Shell != "" {
		host, err := l.hostOfShell(request.Shell)
		if err != nil {
			return nil, err
		}
		l.beforeProbes = func() error { return l.shell(request.Shell, host, term) }
	}
	return l.probeAll()
}

func install(name string, from io.Reader) error {
	if err := os.MkdirAll(binDir, 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(binDir, name), os.O_CREATE|os.O_WRONLY|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, from)
	return errors.Join(err, f.Close())
}

// shell lets the user look around, or break something, in a pod or on a node.
func (l *lab) shell(name string, host fleet.Host, term Terminal) error {
	fmt.Fprintf(term.Err, "lab: a shell in %s; the flows are probed when you leave it. Everything listens on TCP port %d:\n", name, probePort)
	for _, n := range l.Nodes {
		fmt.Fprintf(term.Err, "  %q %v\n", n.Name, n.NodeIPs)
		for _, p := range n.Pods {
			if !p.Spare || l.playing[p] != nil {
				fmt.Fprintln(term.Err, " ", l.describe(p))
			}
		}
	}
	program := os.Getenv("SHELL")
	if _, err := exec.LookPath(program); err != nil {
		program = "/bin/sh"
	}
	cmd := exec.Command(program)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = term.In, term.Out, term.Err
	cmd.Env = append(os.Environ(), metadataEnv(l.Cluster.Network.Provider.V, host.Node)...)

	interrupts := make(chan os.Signal, 1) // Ctrl-C is the shell's for now
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	err := l.spaceOf(host).Do(cmd.Run)
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return fmt.Errorf("run %s: %w", program, err)
	}
	return nil
}
