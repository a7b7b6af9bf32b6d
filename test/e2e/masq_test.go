//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A masqRig is a pod behind a node, and a far host that answers at every one of its addresses.
type masqRig struct {
	t              *testing.T
	pod, node, far *sandbox.Host
	config         string
}

const (
	masqPrivate, masqOtherPrivate = "192.168.1.1", "172.16.1.1"
	masqReserved, masqPublic      = "100.64.1.1", "45.1.1.1"
	masqLinkLocal, masqIPv6       = "169.254.7.7", "2001:db8:9::1"
)

func newMasqRig(t *testing.T) *masqRig {
	t.Parallel()
	r := &masqRig{t, sandbox.NewHost(t, "pod"), sandbox.NewHost(t, "node"), sandbox.NewHost(t, "far"), filepath.Join(t.TempDir(), "ip-masq-agent")}
	sandbox.Wire(r.pod, "eth0", r.node, "pod0")
	sandbox.Wire(r.node, "eth0", r.far, "eth0")
	r.pod.Address("eth0", "10.4.0.2/24", "fd00:4::2/64")
	r.node.Address("pod0", "10.4.0.1/24", "fd00:4::1/64")
	r.node.Address("eth0", "10.0.0.2/24", "fd00::2/64")
	r.far.Address("eth0", "10.0.0.1/24", "fd00::1/64")
	for _, a := range []string{masqPrivate, masqOtherPrivate, masqReserved, masqPublic, masqLinkLocal, masqIPv6} {
		addr := netip.MustParseAddr(a)
		r.far.Address("eth0", netip.PrefixFrom(addr, addr.BitLen()).String())
	}
	for _, route := range [][2]string{{"0.0.0.0/0", "10.4.0.1"}, {"::/0", "fd00:4::1"}} {
		r.pod.Route(route[0], route[1])
	}
	r.node.Route("0.0.0.0/0", "10.0.0.1")
	r.node.Route("::/0", "fd00::1")
	r.far.Route("10.4.0.0/24", "10.0.0.2")
	r.far.Route("fd00:4::/64", "fd00::2")
	r.node.Forward()
	r.far.Echo(80)
	return r
}

func (r *masqRig) args(flags ...string) []string {
	return append([]string{sandbox.Plumbline(r.t), "masq-agent", "--config", r.config}, flags...)
}

func (r *masqRig) once(flags ...string) string {
	r.t.Helper()
	return r.node.Run(r.args(append(flags, "--once")...)...)
}

// masqueraded lists the destinations that see the node's address.
func (r *masqRig) masqueraded() string {
	r.t.Helper()
	var out []string
	for _, to := range []string{masqPrivate, masqOtherPrivate, masqReserved, masqPublic, masqLinkLocal, masqIPv6} {
		seen, err := r.pod.Probe("tcp", netip.AddrPortFrom(netip.MustParseAddr(to), 80))
		if err != nil {
			r.t.Fatalf("to %s: %v", to, err)
		}
		if s := seen.String(); s == "10.0.0.2" || s == "fd00::2" {
			out = append(out, to)
		}
	}
	return strings.Join(out, " ")
}

func (r *masqRig) want(when string, masqueraded ...string) {
	r.t.Helper()
	if got, want := r.masqueraded(), strings.Join(masqueraded, " "); got != want {
		r.t.Errorf("%s: masqueraded are [%s], want [%s]", when, got, want)
	}
}

func TestMasqAgentTakesTheOriginalsFileAndFlags(t *testing.T) {
	r := newMasqRig(t)
	r.want("before")
	for _, c := range []struct {
		file, flags string
		want        []string
	}{
		{"", "", []string{masqReserved, masqPublic}},
		{"", "-nomasq-all-reserved-ranges --masq-chain=IP-MASQ -v=2 --logtostderr=false --random-fully=false", []string{masqPublic}},
		{"", "--enable-ipv6", []string{masqReserved, masqPublic, masqIPv6}},
		{"NonMasqueradeCIDRs: [192.168.0.0/16]\nMASQLINKLOCAL: true\nother: 1", "", []string{masqOtherPrivate, masqReserved, masqPublic, masqLinkLocal}},
		{`{"nonMasqueradeCIDRs": ["0.0.0.0/0", "2001:db8::/32"], "resyncInterval": "60s"}`, "--enable-ipv6", nil},
		{"nonMasqueradeCIDRs: []", "", []string{masqPrivate, masqOtherPrivate, masqReserved, masqPublic}},
		{"nonMasqueradeCIDRs: [0.0.0.0/0]\nmasqueradeCIDRs: [192.168.1.0/24, 169.254.7.7/32]", "", []string{masqPrivate, masqLinkLocal}},
	} {
		if c.file != "" {
			sandbox.WriteFile(t, r.config, c.file)
		}
		r.once(strings.Fields(c.flags)...)
		r.want(c.file+c.flags, c.want...)
	}
	if got := r.once("-o", "json"); !strings.Contains(got, `"changes": []`) {
		t.Errorf("a second run changed something: %s", got)
	}
	r.node.Run(r.args("--remove")...)
	r.want("after --remove")
}

func TestMasqAgentMergesADirectory(t *testing.T) {
	r := newMasqRig(t)
	sandbox.WriteFile(t, filepath.Join(r.config, "other"), "nonMasqueradeCIDRs: [45.0.0.0/8]")
	r.once()
	r.want("with no file that matches", masqReserved, masqPublic)
	sandbox.WriteFile(t, filepath.Join(r.config, "ip-masq-agent"), "nonMasqueradeCIDRs: [192.168.0.0/16]\nmasqLinkLocal: true")
	sandbox.WriteFile(t, filepath.Join(r.config, "ip-masq-agent-reconciled"), "nonMasqueradeCIDRs: [100.64.0.0/10]\nmasqLinkLocal: false")
	r.once("--resync-interval", "30")
	r.want("with two", masqOtherPrivate, masqPublic, masqLinkLocal)
}

func TestMasqAgentRefusesABadFileWhole(t *testing.T) {
	r := newMasqRig(t)
	r.once()
	for text, want := range map[string]string{
		"nonMasqueradeCIDRs:\n- 45.0.0.0/8\n- 198.15.5.92/24":           "ip-masq-agent:3:3",
		"nonMasqueradeCIDRs: [45.0.0.0/8, 'fd00::/8']":                  "--enable-ipv6",
		"cidrLimit: 1\nnonMasqueradeCIDRs: [45.0.0.0/8, 100.64.0.0/10]": "cidrLimit",
		"nonMasqueradeCIDRs: [45.0.0.0/8]\nresyncInterval: soon":        "ip-masq-agent:2",
		"nonMasqueradeCIDRs: [45.0.0.0/8":                               "ip-masq-agent:",
		"- 45.0.0.0/8":                                                  "ip-masq-agent:1",
	} {
		sandbox.WriteFile(t, r.config, text)
		if got := r.node.Exec(sandbox.Command{Args: r.args("--once")}); got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%q: exit %d, want 2 and %q in: %s", text, got.Code, want, got.Stderr)
		}
	}
	r.want("afterwards", masqReserved, masqPublic)
}

func TestMasqAgentTakesAHundredThousandRanges(t *testing.T) {
	r := newMasqRig(t)
	var text strings.Builder
	text.WriteString("cidrLimit: 100000\nnonMasqueradeCIDRs:\n- " + masqPublic + "/32\n")
	for i := range 99_999 {
		fmt.Fprintf(&text, "- 11.%d.%d.%d/32\n", i>>15, i>>7&255, i&127*2)
	}
	sandbox.WriteFile(t, r.config, text.String())
	r.once()
	r.want("with all of them", masqPrivate, masqOtherPrivate, masqReserved)
}

func TestMasqAgentKeepsToThePorts(t *testing.T) {
	r := newMasqRig(t)
	r.once("--to-ports", "2000-2999,5000-5999")
	var socket *net.UDPConn
	r.far.Must(func() (err error) {
		socket, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 81})
		return errors.Join(err, socket.SetDeadline(time.Now().Add(time.Minute)))
	})
	defer socket.Close()
	thousands := map[int]int{}
	for range 60 {
		r.pod.Must(func() error {
			conn, err := net.Dial("udp", masqPublic+":81")
			if err != nil {
				return err
			}
			_, err = conn.Write([]byte("x"))
			return errors.Join(err, conn.Close())
		})
		_, from, err := socket.ReadFromUDP(make([]byte, 1))
		if err != nil {
			t.Fatal(err)
		}
		thousands[from.Port/1000]++
	}
	if len(thousands) != 2 || thousands[2] == 0 || thousands[5] == 0 {
		t.Errorf("the source ports, by thousands, are %v; want some of 2 and 5 and no others", thousands)
	}
}

func TestMasqAgentFollowsAConfigMap(t *testing.T) {
	r := newMasqRig(t)
	dir, versions := filepath.Dir(r.config), 0
	// As the kubelet does it: the file is a link through ..data, which is swapped.
	publish := func(text string) {
		versions++
		version := fmt.Sprint("..", versions)
		sandbox.WriteFile(t, filepath.Join(dir, version, "ip-masq-agent"), text)
		if err := errors.Join(os.Symlink(version, dir+"/..new"), os.Rename(dir+"/..new", dir+"/..data")); err != nil {
			t.Fatal(err)
		}
	}
	awaitRules := func(masqueraded ...string) {
		t.Helper()
		sandbox.Await(t, fmt.Sprint(masqueraded), func() error {
			if got := r.masqueraded(); got != strings.Join(masqueraded, " ") {
				return fmt.Errorf("masqueraded are [%s]", got)
			}
			return nil
		})
	}
	agent := r.node.Start("masq-agent", sandbox.Command{Args: r.args("--resync-interval=1")})
	agent.AwaitLine("the rules are in place") // a connection that opens before anything is tracked would be reset
	awaitRules(masqReserved, masqPublic)
	open, err := r.pod.Dial("tcp", netip.MustParseAddrPort(masqPublic+":80"))
	if err != nil {
		t.Fatal(err)
	}
	defer open.Close()

	publish("nonMasqueradeCIDRs: [192.168.0.0/16, 172.16.0.0/12, 45.0.0.0/8]")
	if err := os.Symlink("..data/ip-masq-agent", r.config); err != nil {
		t.Fatal(err)
	}
	awaitRules(masqReserved)
	publish("nonMasqueradeCIDRs: [192.168.0.0/16, 100.64.0.0/10, 45.0.0.0/8]")
	awaitRules(masqOtherPrivate)
	if seen, err := open.Seen(); err != nil || seen.String() != "10.0.0.2" {
		t.Errorf("an open connection is seen from %v, with the error %v", seen, err)
	}

	publish("nonMasqueradeCIDRs: [0.0.0.0]")
	agent.AwaitLine("ip-masq-agent:1:22")
	r.want("with a bad file", masqOtherPrivate)
	r.node.Run(r.args("--remove")...)
	awaitRules(masqOtherPrivate)

	if code := agent.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the agent's exit code is %d", code)
	}
	r.want("once it has stopped", masqOtherPrivate)
}
