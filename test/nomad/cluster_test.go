//go:build e2e && linux

// Package nomad_test runs Plumbline against real Nomad, with ACLs and mutual TLS, in sealed namespaces. It needs root.
//
//	           hub 10.99.0.1: the server, and a router with no route to pods
//	 ┌──────────┴──────────┐
//	c1 10.99.0.11         c2 10.99.0.12
package nomad_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.AsRoot(m, sandbox.ReferencePlugins) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Every default of Nomad's that would reach outward is turned off, here and in clientConfig.
const commonConfig = `
disable_update_check = true
consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
vault { enabled = false }
acl { enabled = true }
tls {
  http = true
  rpc = true
  verify_server_hostname = true
  verify_https_client = true
  ca_file = "%[1]s/nomad-agent-ca.pem"
  cert_file = "%[1]s/global-%[2]s-nomad.pem"
  key_file = "%[1]s/global-%[2]s-nomad-key.pem"
}
`

const clientConfig = `
client {
  enabled = true
  servers = ["10.99.0.1:4647"]
  network_interface = "eth0"
  cpu_total_compute = 8000
  memory_total_mb = 8000
  gc_disk_usage_threshold = 100
  gc_inode_usage_threshold = 100
  cni_path = "` + dropInDir + `:/opt/cni/bin"
  options {
    "driver.allowlist" = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
  %s
}
plugin "raw_exec" { config { enabled = true } }
`

const (
	hubAddress = "10.99.0.1"
	dropInDir  = "/opt/cni/plumbline"
	specFile   = "/var/lib/cluster.yaml"
)

type cluster struct {
	t       *testing.T
	dir     string
	hub     *sandbox.Host
	server  *sandbox.Daemon
	api     *api.Client
	clients []*client
	// The operator may do anything. The others have only a shipped policy.
	operatorToken, agentToken, fleetToken string
}

func startCluster(t *testing.T) *cluster {
	t.Parallel()
	dir, err := os.MkdirTemp("/var/log", "nomad-") //nolint:usetesting // it is in memory, and shared with the clients
	must(t, err)
	c := &cluster{t: t, dir: dir, hub: sandbox.NewHost(t, "hub")}
	c.hub.Bridge("lan")
	c.hub.Address("lan", hubAddress+"/24")
	c.hub.Run("sh", "-ec", `cd "$0"; nomad tls ca create; for role in server client cli; do nomad tls cert create -$role; done`, dir)
	// No client is given up for lost, however slow the machine.
	sandbox.WriteFile(t, dir+"/server.hcl", fmt.Sprintf(commonConfig, dir, "server")+`server { heartbeat_grace = "10m" }`)
	c.startServer()
	// A client that registers before this is refused, and waits long to try again.
	c.server.AwaitLine("initialized keyring")

	transport := &http.Transport{DialContext: func(_ context.Context, network, to string) (conn net.Conn, err error) {
		err = c.hub.Do(func() error { conn, err = net.Dial(network, to); return err })
		return conn, err
	}, TLSClientConfig: &tls.Config{}}
	config := &api.Config{Address: "https://" + hubAddress + ":4646", HttpClient: &http.Client{Transport: transport}}
	must(t, api.ConfigureTLS(config.HttpClient, &api.TLSConfig{
		CACert: dir + "/nomad-agent-ca.pem", ClientCert: dir + "/global-cli-nomad.pem", ClientKey: dir + "/global-cli-nomad-key.pem", TLSServerName: "localhost",
	}))
	c.api, err = api.NewClient(config)
	must(t, err)
	operator, _, err := c.api.ACLTokens().Bootstrap(nil)
	must(t, err)
	c.operatorToken = operator.SecretID
	c.api.SetSecretID(c.operatorToken)
	c.agentToken, c.fleetToken = c.tokenFor("plumbline-agent"), c.tokenFor("plumbline-fleet")
	return c
}

func (c *cluster) startServer() {
	c.server = c.hub.Start("server", sandbox.Command{Args: []string{
		"nomad", "agent", "-config", c.dir + "/server.hcl", "-server", "-bootstrap-expect", "1", "-bind", hubAddress, "-data-dir", c.dir + "/server",
	}})
}

func (c *cluster) tokenFor(policy string) string {
	rules, err := os.ReadFile("../../deploy/nomad/" + policy + ".policy.hcl")
	must(c.t, err)
	_, err = c.api.ACLPolicies().Upsert(&api.ACLPolicy{Name: policy, Rules: string(rules)}, nil)
	must(c.t, err)
	token, _, err := c.api.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{policy}}, nil)
	must(c.t, err)
	return token.SecretID
}

// env is what a program needs to reach Nomad at the address.
func (c *cluster) env(address, token string) []string {
	return []string{
		"NOMAD_ADDR=https://" + address + ":4646", "NOMAD_TOKEN=" + token, "NOMAD_TLS_SERVER_NAME=localhost", "NOMAD_CACERT=" + c.dir + "/nomad-agent-ca.pem",
		"NOMAD_CLIENT_CERT=" + c.dir + "/global-cli-nomad.pem", "NOMAD_CLIENT_KEY=" + c.dir + "/global-cli-nomad-key.pem",
	}
}

// exec runs a program on the hub, as the holder of the token.
func (c *cluster) exec(token string, args ...string) sandbox.Result {
	c.t.Helper()
	return c.hub.Exec(sandbox.Command{Args: args, Env: c.env(hubAddress, token)})
}

// A client is a machine with a /run and /opt of its own. Its /var/lib and /opt/cni outlive a reboot.
type client struct {
	*sandbox.Host
	*cluster
	name, address, config string
	// holder is a process in the client's namespaces.
	holder       *sandbox.Daemon
	nomad, agent *sandbox.Daemon
	boots        int
}

// Without cgroups Nomad still runs raw_exec tasks. A sysfs shows the links of the namespace that mounted it.
const boot = `
umount -R /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /run
mkdir -p "$0/lib" "$0/cni"
mount --bind "$0/lib" /var/lib
mkdir /run/opt /run/work
mount -t overlay -o lowerdir=/opt,upperdir=/run/opt,workdir=/run/work overlay /opt
mkdir -p /opt/cni
mount --bind "$0/cni" /opt/cni
echo booted
exec sleep infinity`

// addClient starts neither Nomad nor the agent. The settings go in Nomad's client block.
func (c *cluster) addClient(spec, settings string) *client {
	number := strconv.Itoa(len(c.clients) + 1)
	n := &client{cluster: c, name: "c" + number, address: "10.99.0.1" + number}
	c.clients = append(c.clients, n)
	n.config = sandbox.WriteFile(c.t, filepath.Join(c.dir, n.name+".hcl"), fmt.Sprintf(commonConfig, c.dir, "client")+fmt.Sprintf(clientConfig, settings))
	n.boot()
	n.writeSpec(spec)
	return n
}

func (n *client) boot() {
	n.boots++
	n.Host = sandbox.NewHost(n.t, n.name)
	port := fmt.Sprintf("%s-%d", n.name, n.boots)
	sandbox.Wire(n.hub, port, n.Host, "eth0")
	n.hub.Bridge("lan", port)
	n.Run("ip", "link", "set", "eth0", "address", "02:00:00:00:00:"+n.name) // as before a reboot
	n.Address("eth0", n.address+"/24")
	n.Route("0.0.0.0/0", hubAddress)
	// At 0, a self-dial would work on a bridge whatever the hairpin flag.
	n.SetSysctl("net/bridge/bridge-nf-call-iptables", "1")
	n.holder = n.Start(n.name, sandbox.Command{Args: []string{"unshare", "--mount", "sh", "-ec", boot, filepath.Join(n.dir, n.name)}})
	n.holder.AwaitLine("booted")
}

func (n *client) path(file string) string { return fmt.Sprintf("/proc/%d/root%s", n.holder.Pid, file) }

func (n *client) writeSpec(pods string) {
	sandbox.WriteFile(n.t, n.path(specFile), "apiVersion: plumbline/v1\norchestrator: nomad\npods: {"+pods+"}\n")
}

// inside makes a program see the client's files.
func (n *client) inside(args ...string) []string {
	return append([]string{"nsenter", "--target", strconv.Itoa(n.holder.Pid), "--mount"}, args...)
}

func (n *client) startAgent(token string, flags ...string) {
	n.t.Helper()
	n.agent = n.Start(n.name+"-agent", sandbox.Command{
		Args: n.inside(append([]string{sandbox.Plumbline(n.t), "agent", specFile, "--resync", "1s"}, flags...)...), Env: n.env("127.0.0.1", token),
	})
	n.agent.AwaitLine("observed the node", "ready=true")
}

func (n *client) startNomad() {
	n.nomad = n.Start(n.name+"-nomad", sandbox.Command{Args: n.inside("nomad", "agent", "-config", n.config, "-node", n.name, "-data-dir", "/var/lib/nomad")})
}

// processes lists what runs on the client besides its holder and its agent: Nomad and its tasks.
// This /proc is the sandbox's own, so all that it shows was started by these tests.
func (n *client) processes() (pids []int) {
	n.t.Helper()
	mounts, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", n.holder.Pid))
	must(n.t, err)
	all, err := filepath.Glob("/proc/[0-9]*")
	must(n.t, err)
	for _, process := range all {
		pid, _ := strconv.Atoi(filepath.Base(process))
		if theirs, _ := os.Readlink(process + "/ns/mnt"); theirs == mounts && pid != n.holder.Pid && (n.agent == nil || pid != n.agent.Pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// reap plays init for an orphan, as the sandbox's first process must: Nomad would wait for a zombie for ever.
func reap(pid int) { _, _ = syscall.Wait4(pid, nil, 0, nil) } // it fails at once if the process has another parent

// stopNomad leaves the tasks running.
func (n *client) stopNomad() {
	n.nomad.Stop(syscall.SIGTERM)
	for _, pid := range n.processes() {
		go reap(pid)
	}
}

// powerOff ends what the client runs, tasks included, with no chance to clean up, and cuts its link.
func (n *client) powerOff() {
	n.t.Helper()
	n.nomad.Stop(syscall.SIGKILL)
	n.agent.Stop(syscall.SIGKILL)
	for _, pid := range n.processes() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended with its parent
		defer reap(pid)
	}
	n.holder.Stop(syscall.SIGKILL)
	n.Run("ip", "link", "del", "eth0")
}

// node is the client as the server knows it.
func (n *client) node() (*api.Node, error) {
	stubs, _, err := n.api.Nodes().List(nil)
	for _, stub := range stubs {
		if stub.Name == n.name && stub.Status == api.NodeStatusReady {
			node, _, err := n.api.Nodes().Info(stub.ID, nil)
			return node, err
		}
	}
	return nil, fmt.Errorf("%s is not ready: %w", n.name, err)
}

// awaitMeta waits until the scheduler can see the keys and values, which are given in turn and without the prefix.
func (n *client) awaitMeta(pairs ...string) {
	n.t.Helper()
	sandbox.Await(n.t, fmt.Sprint(pairs, " on ", n.name), func() error {
		node, err := n.node()
		for i := 0; err == nil && i < len(pairs); i += 2 {
			if node.Meta["plumbline."+pairs[i]] != pairs[i+1] {
				err = fmt.Errorf("it has %v", node.Meta)
			}
		}
		return err
	})
}
