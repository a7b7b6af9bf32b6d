//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/kernel/nfnetlink"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A patient is the first machine of a site, with a kernel configuration that has all we need.
type patient struct {
	*machine
	// flags go to every run of doctor.
	flags []string
}

const fullKernel = "VETH NF_TABLES NF_TABLES_INET NF_CONNTRACK NF_CT_NETLINK NFT_CT NFT_NAT NFT_MASQ NFT_FIB_INET BRIDGE NF_TABLES_BRIDGE VXLAN"

// newPatient has a second machine beside it, in another subnet.
func newPatient(t *testing.T) *patient {
	t.Helper()
	t.Parallel()
	return admit(newSite(t, 1, 2).machines[0])
}

func admit(m *machine) *patient {
	p := &patient{machine: m}
	p.buildKernel("CONFIG_" + strings.ReplaceAll(fullKernel, " ", "=y\nCONFIG_") + "=y\n")
	p.bridgeNetfilter("1")
	return p
}

func (p *patient) release() string { return p.Sysctl("kernel/osrelease") }

func (p *patient) buildKernel(config string) {
	p.site.write(p.path("root/boot/config-"+p.release()), config)
}

func (p *patient) bridgeNetfilter(value string) {
	p.SetSysctl("net/bridge/bridge-nf-call-iptables", value)
	p.SetSysctl("net/bridge/bridge-nf-call-ip6tables", value)
}

// join sets the patient up as one of the site's two nodes.
func (p *patient) join(settings string) {
	p.t.Helper()
	p.mustUp(siteSpec(settings), p.site.members(p.site.machines...))
}

func (p *patient) spec(text string) string { return p.site.file("apiVersion: plumbline/v1\n" + text) }

// network writes the node's only CNI file, and returns a runtime for it.
func (p *patient) network(list string, binDirs ...string) *sandbox.Runtime {
	p.site.write(p.path("conf/10-apps.conflist"), list)
	p.flags = []string{"--cni-bin-dir", strings.Join(binDirs, ":")}
	return p.Runtime(list, binDirs...)
}

// referenceList has one of the reference plugins with further keys, a /28 from host-local, and the plugins after it.
func (p *patient) referenceList(first string, chained ...string) string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "apps", "plugins": [{%s, "ipam": {"type": "host-local", "dataDir": %q,
		"ranges": [[{"subnet": "10.88.0.0/28"}]], "routes": [{"dst": "0.0.0.0/0"}]}}%s]}`, first, p.path("cni"), strings.Join(append([]string{""}, chained...), ","))
}

const (
	gatewayBridge  = `"type": "bridge", "bridge": "apps0", "isGateway": true`
	portmapPlugin  = `{"type": "portmap", "capabilities": {"portMappings": true}}`
	firewallPlugin = `{"type": "firewall", "backend": "iptables"}`
)

func webPort(port int) sandbox.PortMapping {
	return sandbox.PortMapping{HostPort: port, ContainerPort: sitePort, Protocol: "tcp"}
}

// vanish ends a pod of the runtime's without a DEL, as a crash does.
func (p *patient) vanish(runtime *sandbox.Runtime, ports ...sandbox.PortMapping) (container string) {
	p.t.Helper()
	pod := sandbox.NewPod(p.t, "pod")
	if _, err := runtime.Add(sandbox.Attachment(pod, ports...)); err != nil {
		p.t.Fatal(err)
	}
	p.remove(pod, "eth0") // which the kernel would do in its own time
	p.ok(pod.Close())
	return pod.Name()
}

func (p *patient) ok(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// everything is the machine's state, down to its directories' times, its sysctls and nftables' count of commits.
func (p *patient) everything() []string {
	p.t.Helper()
	lines := slices.Concat(p.kernelState(), p.diskState())
	p.ok(filepath.WalkDir(p.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			info, _ := entry.Info()
			lines = append(lines, fmt.Sprint(path, info.ModTime()))
		}
		return err
	}))
	p.Must(func() error {
		paths, _ := filepath.Glob("/proc/sys/net/ipv?/conf/*/*[gr]") // forwarding and rp_filter among them
		for _, path := range append(paths, "/proc/thread-self/net/ip_tables_names", "/proc/thread-self/net/ip6_tables_names") {
			value, _ := os.ReadFile(path)
			lines = append(lines, path+string(value))
		}
		socket, err := nfnetlink.Open()
		if err != nil {
			return err
		}
		defer socket.Close()
		return socket.Do(nfnetlink.Message{Subsystem: unix.NFNL_SUBSYS_NFTABLES, Type: unix.NFT_MSG_GETGEN}, func(a nfnetlink.Attrs) {
			lines = append(lines, fmt.Sprintf("generation %x", a.Get(unix.NFTA_GEN_ID)))
		})
	})
	return lines
}

func (p *patient) command(args ...string) []string {
	return slices.Concat([]string{
		sandbox.Plumbline(p.t), "doctor", "--state-dir", p.path("state"), "--run-dir", p.path("run"),
		"--cni-conf-dir", p.path("conf"), "--cni-bin-dir", p.path("bin"), "--host-root", p.path("root"),
	}, p.flags, args)
}

// A diagnosis is a finding, read apart from the product's own type.
type diagnosis struct {
	ID, Severity, Message, Remedy string
	Position                      struct {
		File string
		Line int
	}
	Fixes []struct{}
}

// examine runs a command of doctor's. Each run must change nothing, and have the exit code of its findings.
func (p *patient) examine(command []string) []diagnosis {
	p.t.Helper()
	before := p.everything()
	result := p.Exec(sandbox.Command{Env: p.env, Args: append(command, "-o", "json")})
	if diff := cmp.Diff(before, p.everything()); diff != "" {
		p.t.Errorf("doctor changed the machine (-before +after):\n%s", diff)
	}
	var out struct{ Findings []diagnosis }
	if err := json.Unmarshal([]byte(result.Stdout), &out); err != nil || out.Findings == nil {
		p.t.Fatalf("%v: %+v", err, result)
	}
	code := 0
	for _, f := range out.Findings {
		if f.Severity == "error" {
			code = 1
		}
		if f.Remedy == "" || f.Position.File == "" || f.Fixes == nil {
			p.t.Errorf("incomplete: %+v", f)
		}
		p.t.Logf("%s:%d: %s: %s [%s]\n\t%s", f.Position.File, f.Position.Line, f.Severity, f.Message, f.ID, f.Remedy)
	}
	if result.Code != code {
		p.t.Errorf("exit %d, want %d", result.Code, code)
	}
	return out.Findings
}

// matches checks that there are just these findings, each written as "severity id|words|more words".
func (p *patient) matches(got []diagnosis, want ...string) {
	p.t.Helper()
	got = slices.Clone(got)
	for _, w := range want {
		words := strings.Split(w, "|")
		i := slices.IndexFunc(got, func(f diagnosis) bool {
			text := fmt.Sprintf("%s:%d %s %s", f.Position.File, f.Position.Line, f.Message, f.Remedy)
			return f.Severity+" "+f.ID == words[0] && !slices.ContainsFunc(words[1:], func(word string) bool { return !strings.Contains(text, word) })
		})
		if i < 0 {
			p.t.Errorf("missing: %s", w)
			continue
		}
		got = slices.Delete(got, i, i+1)
	}
	for _, f := range got {
		p.t.Errorf("unwanted: %s %s: %s", f.Severity, f.ID, f.Message)
	}
}

// finds runs doctor with no more than the patient's flags.
func (p *patient) finds(want ...string) []diagnosis {
	p.t.Helper()
	return p.findsWith(nil, want...)
}

func (p *patient) findsWith(args []string, want ...string) []diagnosis {
	p.t.Helper()
	got := p.examine(p.command(args...))
	p.matches(got, want...)
	return got
}

func (p *patient) isHealthy(args ...string) {
	p.t.Helper()
	p.findsWith(args)
}

func (p *patient) remove(h *sandbox.Host, name string) {
	p.t.Helper()
	link := h.Link(name)
	h.Must(func() error { return netlink.LinkDel(link) })
}

func (p *patient) setMTU(name string, mtu int) {
	p.t.Helper()
	link := p.Link(name)
	p.Must(func() error { return netlink.LinkSetMTU(link, mtu) })
}

// portOf is the node's end of the pod's veth.
func (p *patient) portOf(pod *tenant) (port netlink.Link) {
	p.t.Helper()
	index := pod.Link("eth0").Attrs().ParentIndex
	p.Must(func() (err error) {
		port, err = netlink.LinkByIndex(index)
		return err
	})
	return port
}
