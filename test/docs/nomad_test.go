//go:build e2e && linux

package docs_test

import (
	"fmt"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) {
	settings["docs/guides/nomad-hairpin.md"] = inNomad
	sandbox.AsRoot(m, sandbox.ReferencePlugins)
}

func TestPagesThatNeedOtherPrograms(t *testing.T) { followPages(t, false) }

// As in a container, parts of /proc are masked here. The lab then gets no /proc of its own, and that one's PIDs are not its PIDs.
func TestTheLabRunsWhereProcIsMasked(t *testing.T) {
	newMachine(t).run("plumbline lab examples/eni-endpoints-only.yaml")
}

// Every default of Nomad's that would reach outward is turned off.
const nomadConfig = `
name = %q
data_dir = "/var/lib/nomad"
disable_update_check = true
consul { auto_advertise = false, server_auto_join = false, client_auto_join = false }
vault { enabled = false }
server { enabled = %t, bootstrap_expect = 1, heartbeat_grace = "10m" }
client {
  enabled = true
  servers = ["10.0.1.10:4647"]
  bridge_network_hairpin_mode = %t
  network_interface = "eth0"
  cpu_total_compute = 8000
  memory_total_mb = 8000
  gc_disk_usage_threshold = 100
  gc_inode_usage_threshold = 100
  options {
    "driver.allowlist" = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
plugin "raw_exec" { config { enabled = true } }
`

// Without cgroups Nomad still runs raw_exec tasks. A sysfs shows the links of the namespace that mounted it.
const startNomad = `set -e
umount -R /sys
mount -t sysfs -o ro sysfs /sys
mkdir -p /opt/cni/bin /etc/systemd/system
ln -s %s/* /opt/cni/bin/
nomad agent -config /etc/nomad.hcl >/run/nomad.log 2>&1 &
echo $! >/run/nomad.pid`

// systemctl runs the installed unit's command, and returns when that is ready, as for Type=notify.
const systemctl = `case "$*" in
"enable --now plumbline-agent")
	$(sed -n 's/^ExecStart=//p' /etc/systemd/system/plumbline-agent.service) >/run/agent.log 2>&1 &
	for _ in $(seq 1200); do grep -q ready=true /run/agent.log && exit; sleep 0.1; done
	cat /run/agent.log; exit 1 ;;
"reload nomad") kill -HUP "$(cat /run/nomad.pid)" ;;
*) echo "the stand-in for systemctl cannot $*"; exit 1 ;;
esac`

// inNomad makes the machine a server and the client c1, beside a client c2 whose bridge has hairpin.
func inNomad(c1 *machine) {
	t := c1.t
	for i, m := range []*machine{c1, plugMachine(t, c1.router, "11")} {
		// At 0, a self-dial would work on a bridge whatever the hairpin flag.
		m.SetSysctl("net/bridge/bridge-nf-call-iptables", "1")
		m.write("/etc/nomad.hcl", fmt.Sprintf(nomadConfig, fmt.Sprint("c", i+1), m == c1, m != c1))
		m.run(fmt.Sprintf(startNomad, sandbox.ReferenceDir(t)))
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(m.shell("tail -n 15 /run/*.log").output)
			}
		})
		must(t, c1.take(step{snippet: snippet{"the cluster", "nomad node status"}, shown: []string{fmt.Sprint("… c", i+1, " … ready")}, repeat: true}))
	}
	c1.program(standIns+"/systemctl", systemctl)
}
