//go:build e2e && linux

package nomad_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A job has one task, which serves on a mapped port, and dials that port at its host's address as a clustered program does.
type job struct {
	name, kind, mode string
	port             uint16
	// network and constraints are more HCL.
	network, constraints string
}

const jobText = `job %[1]q {
  type = %[2]q
  %[6]s
  group "members" {
    network {
      mode = %[3]q
      port "http" {
        static = %[4]d
        to     = 8080
      }
      %[5]s
    }
    restart { delay = "1s" }
    task "member" {
      driver       = "raw_exec"
      kill_timeout = "1s"
      config {
        command = "/bin/sh"
        args    = [%[7]q]
      }
      resources {
        cpu    = 10
        memory = 32
      }
      logs { disabled = true }
    }
  }
}
`

// The task leaves the outcome of its self-dial among the files that it serves.
const task = `
cd "$NOMAD_TASK_DIR"
rm -f self
echo "$NOMAD_ALLOC_ID" >id
busybox httpd -f -p 8080 &
for _ in $(seq 600); do busybox wget -qO- http://127.0.0.1:8080/id && break; sleep 0.1; done
if timeout 4 busybox wget -qO dialed "http://$NOMAD_HOST_ADDR_http/id"; then echo works; else echo fails; fi >outcome
mv outcome self
wait`

const ourMode = "cni/plumbline"

func (c *cluster) file(j job) string {
	script := sandbox.WriteFile(c.t, filepath.Join(c.dir, j.name+".sh"), task)
	return sandbox.WriteFile(c.t, filepath.Join(c.dir, j.name+".nomad.hcl"), fmt.Sprintf(jobText, j.name, j.kind, j.mode, j.port, j.network, j.constraints, script))
}

func (c *cluster) run(j job) {
	c.t.Helper()
	if got := c.exec(c.operatorToken, "nomad", "job", "run", "-detach", c.file(j)); got.Code != 0 {
		c.t.Fatalf("run %s: %+v", j.name, got)
	}
}

func (c *cluster) allocations(j job) []*api.AllocationListStub {
	c.t.Helper()
	list, _, err := c.api.Jobs().Allocations(j.name, true, nil)
	must(c.t, err)
	return list
}

// An allocation is a running one.
type allocation struct {
	id     string
	on     *client
	job    job
	served string
}

func (n *client) awaitAllocation(j job) (a allocation) {
	n.t.Helper()
	sandbox.Await(n.t, j.name+" to run on "+n.name, func() error {
		var events []string
		for _, stub := range n.allocations(j) {
			if stub.NodeName == n.name && stub.ClientStatus == api.AllocClientStatusRunning {
				a = allocation{stub.ID, n, j, "/var/lib/nomad/alloc/" + stub.ID + "/member/local/"}
				return nil
			}
			for _, state := range stub.TaskStates {
				for _, event := range state.Events {
					events = append(events, stub.NodeName+": "+event.DisplayMessage)
				}
			}
		}
		return fmt.Errorf("%q", events)
	})
	return a
}

func (a allocation) wantSelfDial(want string) {
	t := a.on.t
	t.Helper()
	var outcome []byte
	sandbox.Await(t, "the self-dial of "+a.job.name, func() (err error) {
		outcome, err = os.ReadFile(a.on.path(a.served + "self"))
		return err
	})
	if got := strings.TrimSpace(string(outcome)); got != want {
		t.Errorf("on %s, the self-dial of %s %s", a.on.name, a.job.name, got)
	}
}

func (a allocation) mapped() string { return hostPort(a.on.address, a.job.port) }

func hostPort(address string, port uint16) string {
	return netip.AddrPortFrom(netip.MustParseAddr(address), port).String()
}

// awaitServed waits until the command before the client's, which may be none, gets the allocation's own answer at the address.
func (a allocation) awaitServed(from *sandbox.Host, address string, before ...string) {
	a.on.t.Helper()
	sandbox.Await(a.on.t, a.job.name+" to answer at "+address, func() error {
		got := from.Exec(sandbox.Command{Args: append(before, "timeout", "3", "busybox", "wget", "-qO-", "http://"+address+"/id")})
		if strings.TrimSpace(got.Stdout) != a.id {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

// awaitFromHub waits until the allocation's mapped port answers another machine.
func (a allocation) awaitFromHub() { a.on.t.Helper(); a.awaitServed(a.on.hub, a.mapped()) }

// awaitReaches waits until the allocation gets another's answer at the address.
func (a allocation) awaitReaches(other allocation, address string) {
	a.on.t.Helper()
	other.awaitServed(a.on.Host, address, a.on.inside("nsenter", "--net=/run/netns/"+a.id)...)
}

// wantKept fails if the allocation has been replaced or has ended, or its task has restarted more often than that.
func (a allocation) wantKept(restarts uint64) {
	a.on.t.Helper()
	for _, stub := range a.on.allocations(a.job) {
		if stub.NodeName == a.on.name && (stub.ID != a.id || stub.ClientStatus == api.AllocClientStatusFailed || stub.TaskStates["member"].Restarts > restarts) {
			a.on.t.Errorf("%s on %s was %s, and there is now %s, %s: %+v", a.job.name, a.on.name, a.id, stub.ID, stub.ClientStatus, stub.TaskStates["member"])
		}
	}
}
