//go:build linux

package agent_test

import (
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/vishvananda/netlink"

	"github.com/plumbline-cni/plumbline/internal/agent/nomad/nomadtest"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const token = "0a1b2c3d-never-logged"

// server makes one on port 4646 of the host. It is not started.
func server(t *testing.T, h *sandbox.Host, handler http.Handler) *httptest.Server {
	s := &httptest.Server{Config: &http.Server{Handler: handler, ErrorLog: log.New(t.Output(), "", 0)}}
	h.Must(func() (err error) {
		s.Listener, err = net.Listen("tcp4", ":4646")
		return err
	})
	t.Cleanup(func() { stop(s) })
	return s
}

// stop does not wait for the blocking queries.
func stop(s *httptest.Server) { _ = s.Config.Close() }

// join gives the node a Nomad client, and its agent the token.
func (n *node) join(c *nomadtest.Cluster) *httptest.Server {
	c.Edit(n.name, func(self *api.Node) { self.HTTPAddr = n.address.String() + ":4646" })
	n.env = []string{"NOMAD_TOKEN=" + token}
	s := server(n.t, n.Host, c.Client(n.name))
	s.Start()
	return s
}

// awaitMeta takes key=value, without the prefix. No value means no key.
func (n *node) awaitMeta(c *nomadtest.Cluster, pairs ...string) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint("the metadata ", pairs), func() error {
		meta := c.Meta(n.name)
		for _, pair := range pairs {
			key, want, _ := strings.Cut(pair, "=")
			if value, has := meta["plumbline."+key]; value != want || has != (want != "") {
				return fmt.Errorf("it is %v", meta)
			}
		}
		return nil
	})
}

func TestClaimsArePublishedKeptAndWithdrawn(t *testing.T) {
	c := nomadtest.New(token)
	n := newSite(t).node(nomadSpec + "pods: {cidrs: [172.26.64.0/20, 'fd26::/64'], mtu: 1400, masquerade: {ipv6: false}}")
	n.join(c)
	n.up()
	n.awaitMeta(c, "ready=true", "hairpin=true", "families=ipv4-ipv6", "ipv6=true", "masquerade-ipv4=true", "masquerade-ipv6=false", "mtu=1400", "member.addresses=")
	hash, writes := c.Meta("a")["plumbline.settings"], c.Writes()
	n.awaitPasses()
	if len(hash) != 12 || c.Writes() != writes {
		t.Errorf("the hash is %q, and an idle agent wrote %d times", hash, c.Writes()-writes)
	}

	c.Edit("a", func(self *api.Node) { self.Meta = map[string]string{"plumbline.masquerade-ipv6": "true"} })
	n.awaitMeta(c, "hairpin=true", "masquerade-ipv6=false")

	link := n.Link("eth0")
	n.Must(func() error { return netlink.LinkSetMTU(link, 1300) })
	n.awaitMeta(c, "mtu=1300")
	n.Must(func() error { return netlink.LinkSetMTU(link, 1500) })

	// The agent may put the file back between the two steps.
	sandbox.Await(t, "a directory in place of the CNI file", func() error {
		must(t, os.Remove(n.path(cniFile)))
		return os.Mkdir(n.path(cniFile), 0o755)
	})
	n.awaitMeta(c, "ready=false", "settings=")
	if why := n.awaitStatus("/readyz", http.StatusServiceUnavailable); !strings.Contains(why, cniFile) {
		t.Errorf("/readyz says %q", why)
	}
	must(t, os.Remove(n.path(cniFile)))
	n.awaitMeta(c, "ready=true", "mtu=1400", "settings="+hash)

	n.agent.Stop(syscall.SIGTERM)
	n.awaitMeta(c, "ready=true", "hairpin=true")
}

func TestNomadsFaultsCostNoTraffic(t *testing.T) {
	c := nomadtest.New("another")
	n := newSite(t).node(nomadSpec)
	n.env = []string{"NOMAD_TOKEN=" + token}
	n.up()
	p := n.pod()
	n.agent.AwaitLine("cannot reach Nomad at http://127.0.0.1:4646", "connection refused", "NOMAD_ADDR")
	n.join(c)
	n.agent.AwaitLine("answered 403", "NOMAD_TOKEN", `node { policy = \"write\" }`)
	n.flush()
	n.agent.AwaitLine("repaired the node")
	reaches(t, p.Host, n.mapped())
	n.awaitStatus("/readyz", http.StatusOK)

	c.SetToken(token)
	n.awaitMeta(c, "ready=true")
	n.agent.AwaitLine("published again")
	if strings.Contains(n.agent.Output(), token) {
		t.Error("the token is in the log")
	}
}

func TestANomadThatHangsHoldsUpNothing(t *testing.T) {
	n := newSite(t).node(nomadSpec)
	server(t, n.Host, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })).Start()
	n.up()
	n.flush()
	n.agent.AwaitLine("repaired the node")
	if code := n.agent.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("exit %d", code)
	}
}

func TestNomadOverTLS(t *testing.T) {
	c := nomadtest.New("")
	c.Edit("a", func(*api.Node) {})
	n := newSite(t).node(nomadSpec)
	s := server(t, n.Host, c.Client("a"))
	s.StartTLS()
	n.env = []string{"NOMAD_ADDR=https://127.0.0.1:4646"}
	n.up()
	n.agent.AwaitLine("certificate", "NOMAD_CACERT")
	n.agent.Stop(syscall.SIGTERM)
	n.env = append(n.env, "NOMAD_CACERT="+n.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))))
	n.up()
	n.awaitMeta(c, "ready=true")
}

func TestAnotherClientsAddressDoesNotGetOurClaims(t *testing.T) {
	s, c := newSite(t), nomadtest.New(token)
	const pools = nomadSpec + "nodes: [{name: plain}, {name: small, pods: {mtu: 1300}}]"
	a, b := s.node(pools), s.node(pools)
	a.join(c)
	b.join(c)
	c.Edit("a", func(self *api.Node) { self.NodePool = "small" })
	a.env = append(a.env, "NOMAD_ADDR=http://10.0.1.12:4646")
	a.up()
	a.awaitMeta(c, "ready=true", "mtu=1300")
	b.awaitMeta(c, "ready=")
}

func TestMembersComeFromNomad(t *testing.T) {
	s, c := newSite(t), nomadtest.New(token)
	a, b := s.node(blocksSpec+"orchestrator: nomad"), s.node(blocksSpec+"orchestrator: nomad")
	clientA := a.join(c)
	b.join(c)
	c.Edit("a", func(self *api.Node) { self.Meta["plumbline.pod-cidrs"] = "10.244.1.0/24" })
	a.up()
	b.up("--pod-cidr", "10.244.2.0/24")
	podA, podB := a.pod(), b.pod()
	awaitBlocked(t, podA.Host, podB.echo, false)
	b.awaitMeta(c, "ready=true", "settings="+c.Meta("a")["plumbline.settings"])

	claim := func(id, address, block string) {
		c.Edit(id, func(n *api.Node) {
			n.Meta["plumbline.member.addresses"], n.Meta["plumbline.member.pod-cidrs"] = address, block
		})
	}
	claim("garbled", "what", "ever")
	claim("late", "10.0.1.13", "10.244.2.0/24")
	a.agent.AwaitLine("refused", "late", "overlaps")
	reaches(t, podA.Host, podB.echo)

	// An agent that starts while Nomad is down repairs the node, and drops no route.
	a.agent.Stop(syscall.SIGTERM)
	stop(clientA)
	a.flush()
	a.up()
	a.awaitPasses()
	reaches(t, podA.Host, podB.echo)
	reaches(t, podA.Host, routerEcho)

	a.join(c)
	a.agent.AwaitLine("refused", "late", "overlaps")
	c.Edit("b", func(n *api.Node) { n.Status = api.NodeStatusDown })
	a.agent.AwaitLine("added forwarding entry 10.0.1.13")
}
