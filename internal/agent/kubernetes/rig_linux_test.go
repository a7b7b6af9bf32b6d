package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	nodeup "github.com/plumbline-cni/plumbline/internal/node"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

const plainSpec = "apiVersion: plumbline/v1\npods: {cidrs: [10.244.0.0/16]}\n"

// A rig is the agent of the node "self", at 10.0.0.10, on a real kernel.
type rig struct {
	t        *testing.T
	host     *sandbox.Host
	api      *sandbox.NodesAPI
	dir      string
	config   kubeapi.Config
	patience time.Duration
	resync   time.Duration
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, spec string) *rig {
	t.Parallel()
	r := &rig{t: t, host: sandbox.NewHost(t, "self"), dir: t.TempDir(), patience: time.Minute, resync: time.Hour}
	sandbox.Wire(r.host, "eth0", sandbox.NewHost(t, "fabric"), "eth0")
	r.host.Address("eth0", "10.0.0.10/24", "fd00::10/64")
	r.api = sandbox.ServeNodes(t, nil)
	r.config.Kubeconfig = r.api.Kubeconfig
	must(t, os.Mkdir(r.dir+"/bin", 0o755))
	r.write("bin/plumbline-cni", "the plugin")
	r.write("spec.yaml", spec)
	return r
}

func (r *rig) write(name, text string) {
	must(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o755))
}

func (r *rig) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name)) // none reads as empty
	return string(text)
}

func (r *rig) start() (stop func()) {
	spec, err := agent.ReadSpec([]string{r.dir + "/spec.yaml"})
	must(r.t, err)
	client, err := kubeapi.New(r.config)
	must(r.t, err)
	log, err := os.Create(r.dir + "/log")
	must(r.t, err)
	o := New(client, "self")
	o.patience = r.patience
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer log.Close()
		err := r.host.Do(func() error {
			return agent.Run(ctx, agent.Config{
				Spec: spec, Orchestrator: o, Prepare: nodeup.InstallLoopback, Resync: r.resync, Log: slog.New(slog.NewTextHandler(log, nil)),
				Request: nodeup.Request{Dirs: nodeup.Dirs{State: r.dir + "/state", Run: r.dir + "/run", CNIConf: r.dir + "/conf", CNIBin: r.dir + "/bin"}},
			})
		})
		if err != nil {
			r.t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	r.t.Cleanup(stop)
	return stop
}

// put writes a Node that was made on the given day, with further members of its metadata.
func (r *rig) put(name string, day int, address, blocks string, metadata ...string) {
	quoted := func(list, format string) string {
		var items []string
		for item := range strings.FieldsSeq(list) {
			items = append(items, fmt.Sprintf(format, item))
		}
		return strings.Join(items, ",")
	}
	r.api.Put(name, fmt.Sprintf(`"creationTimestamp":"2026-01-%02dT00:00:00Z",%s`, day, strings.Join(append(metadata, ""), ",")),
		fmt.Sprintf(`"spec":{"podCIDRs":[%s]},"status":{"addresses":[{"type":"ExternalIP","address":"192.0.2.1"},%s]},`,
			quoted(blocks, "%q"), cmp.Or(quoted(address, `{"type":"InternalIP","address":%q}`), "{}")))
}

func (r *rig) putSelf(metadata ...string) {
	r.put("self", 10, "10.0.0.10", "10.244.0.0/24", metadata...)
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited for %s\nways: %q\nwrites: %q\nlog:\n%s", what, r.ways(), r.api.Writes(), r.read("log"))
		}
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.await("the log to say "+text, func() bool { return strings.Contains(r.read("log"), text) })
}

// writes returns those that have all the texts.
func (r *rig) writes(texts ...string) []string {
	return slices.DeleteFunc(r.api.Writes(), func(w string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(w, text) })
	})
}

func (r *rig) awaitWrite(texts ...string) {
	r.t.Helper()
	r.await(fmt.Sprint("a write with ", texts), func() bool { return len(r.writes(texts...)) > 0 })
}

func (r *rig) awaitReady() { r.t.Helper(); r.awaitWrite(`"plumbline.cni/ready":"true"`) }

// ways follows each route of ours through its neighbor and forwarding entries, to "BLOCK at ADDRESS". An entry that no route uses is listed too.
func (r *rig) ways() (ways []string) {
	r.host.Must(func() error {
		routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: datapath.RouteProtocol}, netlink.RT_FILTER_PROTOCOL)
		macs, underlays, unused := map[string]string{}, map[string]string{}, map[string]bool{}
		if tunnel, _ := netlink.LinkByName(plan.TunnelLink); tunnel != nil { // there may be none
			neighbors, _ := netlink.NeighList(tunnel.Attrs().Index, netlink.FAMILY_ALL) // an interrupted list shows as a wrong one
			entries, _ := netlink.NeighList(tunnel.Attrs().Index, unix.AF_BRIDGE)
			for _, n := range neighbors {
				macs[n.IP.String()] = n.HardwareAddr.String()
			}
			for _, e := range entries {
				underlays[e.HardwareAddr.String()], unused[e.IP.String()] = e.IP.String(), true
			}
		}
		for _, route := range routes {
			if via := route.Gw.String(); route.Gw != nil {
				at := cmp.Or(underlays[macs[via]], via)
				ways = append(ways, fmt.Sprint(route.Dst, " at ", at))
				delete(unused, at)
			}
		}
		for address := range unused {
			ways = append(ways, "nothing at "+address)
		}
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil
		}
		return err
	})
	slices.Sort(ways)
	return ways
}

func (r *rig) awaitWays(want ...string) {
	r.t.Helper()
	r.await(fmt.Sprintf("the ways %q", want), func() bool { return slices.Equal(r.ways(), want) })
}

const cniFile = "conf/10-plumbline.conflist"

func (r *rig) wantUntouched() {
	r.t.Helper()
	if r.read(cniFile) != "" || r.read("state/plan.json") != "" || len(r.writes(`ready":"true"`)) > 0 || len(r.ways()) > 0 {
		r.t.Errorf("the node was set up: %q\n%s", r.api.Writes(), r.read("log"))
	}
}
