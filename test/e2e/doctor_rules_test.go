//go:build linux && e2e

package e2e

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func (p *patient) shell(script string) {
	p.t.Helper()
	p.Run("sh", "-ec", script)
}

func (p *patient) nft(rules string) {
	p.t.Helper()
	p.Run("nft", "-f", p.site.file(rules+"\n"))
}

// follow runs the commands that end a finding's remedy.
func (p *patient) follow(findings []diagnosis) {
	p.t.Helper()
	for _, f := range findings {
		if f.Severity != "note" {
			p.shell(f.Remedy[strings.LastIndex(f.Remedy, ": ")+2:])
		}
	}
}

// reachesOut holds doctor's word against a real connection.
func (p *patient) reachesOut(pod *tenant, want bool) {
	p.t.Helper()
	if want {
		wantAnswers(p.t, pod.Host, siteOutside[:1], sitePort)
	} else {
		wantCutOff(p.t, pod.Host, siteOutside[:1], sitePort)
	}
}

func TestDoctorOnForwardDrops(t *testing.T) {
	for name, c := range map[string]struct{ script, want string }{
		"nftables policy": {
			`nft 'add table ip site; add chain ip site gate { type filter hook forward priority 5; policy drop; }'`,
			"drop policy of chain gate of nftables table ip site",
		},
		"nftables maps and sets": {
			`nft 'add table inet site; add chain inet site deny; add chain inet site gate { type filter hook forward priority 0; }
			add rule inet site gate ct state vmap { established : accept, invalid : drop }; add rule inet site gate iifname { "lo", "docker0" } accept
			add rule inet site gate meta l4proto icmp accept; add rule inet site deny counter; add rule inet site deny reject
			add rule inet site gate ip saddr vmap { 10.0.0.0/16 : accept, 10.244.0.0-10.244.0.9 : jump deny }'`,
			"rule 2 (reject) in chain deny of nftables table inet site",
		},
		"iptables-nft": {
			"iptables-nft -A FORWARD -s 10.244.0.0/20 -m conntrack --ctstate NEW -m comment --comment old -j REJECT",
			"rule 1 (saddr 10.244.0.0/20 ctstate … reject) in chain FORWARD of table filter in iptables-nft",
		},
		"a named counter": {
			`nft 'add table inet site; add counter inet site lost; add chain inet site gate { type filter hook forward priority 0; }
			add rule inet site gate ct state new counter name lost drop'`,
			"chain gate of nftables table inet site",
		},
		"first packets":           {"iptables-nft -A FORWARD -p tcp --syn -j REJECT", "rule 1 (l4proto tcp tcp flags … reject)"},
		"first packets in legacy": {"iptables-legacy -A FORWARD -p tcp --syn -j REJECT", "rule 1 (l4proto tcp tcp flags … reject)"},
		"all but a few ports": {
			`iptables-nft -P FORWARD DROP; iptables-nft -A FORWARD -p tcp --dport 22 -j ACCEPT; iptables-nft -A FORWARD -p tcp -m multiport --dports 25,50:60 -j ACCEPT`,
			"drop policy of chain FORWARD of table filter in iptables-nft",
		},
		"no default route": {
			"ip route del default; ip route add 128.0.0.0/2 via 10.0.1.1; ip route add 192.0.2.0/25 via 10.0.1.1; iptables-nft -P FORWARD DROP",
			"their connections out by eth0",
		},
		"legacy policy": {
			`iptables-legacy -P FORWARD DROP; iptables-legacy -N USER; iptables-legacy -A FORWARD -j USER; iptables-legacy -A USER -j RETURN
			iptables-legacy -A FORWARD -i docker0 ! -o docker0 -j ACCEPT; iptables-legacy -A FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT`,
			"drop policy of chain FORWARD of table filter in iptables-legacy",
		},
		"legacy rule": {
			`iptables-legacy -t mangle -N DENY; iptables-legacy -t mangle -A DENY -d 10.0.0.0/8 -j RETURN; iptables-legacy -t mangle -A DENY -p tcp -j DROP
			iptables-legacy -t mangle -A FORWARD -i plv+ -m addrtype ! --dst-type LOCAL -g DENY`,
			"rule 2 (l4proto tcp drop) in chain DENY of table mangle in iptables-legacy",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPatient(t)
			p.mustUp("pods: {cidrs: [10.244.0.0/16], openFirewall: false}")
			pod := p.start(webPort(80))
			p.shell(c.script)
			p.reachesOut(pod, false)
			want := []string{"error forward-dropped|" + c.want + "|" + pod.addrs[0].String()}
			if strings.Contains(c.script, "--dport") {
				want = append(want, "note not-inspected|hangs on rule") // the mapped port may be one of those
			}
			p.follow(p.finds(want...))
			p.reachesOut(pod, true)
			p.isHealthy()
		})
	}
}

func TestDoctorsCommandsKeepANameAsText(t *testing.T) {
	p := newPatient(t)
	p.mustUp("pods: {cidrs: [10.244.0.0/16], openFirewall: false}")
	pod := p.start()
	const chain = "it's;$(false)"
	p.Run("iptables-legacy", "-N", chain)
	p.Run("iptables-legacy", "-A", chain, "-p", "tcp", "-j", "DROP")
	p.Run("iptables-legacy", "-A", "FORWARD", "-j", chain)
	_, removal, _ := strings.Cut(p.finds("error forward-dropped|chain " + chain)[0].Remedy, "remove the rule (")
	removal, _, _ = strings.Cut(removal, "); or run")
	p.shell(removal)
	p.reachesOut(pod, true)
}

func TestDoctorOnFirewalld(t *testing.T) {
	p := newPatient(t)
	p.join("")
	pod := p.start(webPort(80))
	load := func(name string) {
		rules, err := os.ReadFile("testdata/firewalld-" + name + ".nft")
		p.ok(err)
		p.nft("table inet firewalld\ndelete table inet firewalld\n" + string(rules))
	}
	load("default")
	p.reachesOut(pod, false)
	p.finds("error forward-dropped|nftables table inet firewalld|firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16|--add-source=fd00:244::/48")
	load("trusted")
	p.reachesOut(pod, true)
	p.isHealthy()
}

func TestDoctorBesideDocker(t *testing.T) {
	for _, link := range []string{"routed", "bridge"} {
		t.Run(link, func(t *testing.T) {
			p := newPatient(t)
			p.Bridge("docker0")
			p.Address("docker0", "172.17.0.1/16")
			dropForwarding(p.Host)
			p.shell(`iptables -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
				iptables -A DOCKER-USER -p tcp --dport 25 -j REJECT; iptables -A DOCKER-USER -d 169.254.0.0/16 -j DROP`)
			p.join("link: " + link)
			pod := p.start(webPort(80))
			p.start()
			p.isHealthy()

			p.shell("iptables -F FORWARD")
			p.reachesOut(pod, false)
			p.finds("error forward-dropped|drop policy of chain FORWARD of table filter in iptables-nft|mapped ports|other nodes' pods|accepts are missing")
			p.shell("iptables -A FORWARD -m mark --mark 0x10000/0x10000 -j ACCEPT")
			p.finds("note not-inspected|hangs on rule 1 (mark … accept)", "warning kernel-drift|forward chain")
		})
	}
}

func TestDoctorOnTheReferenceChain(t *testing.T) {
	for _, backend := range []string{"iptables", "nftables"} {
		t.Run(backend, func(t *testing.T) {
			p := newPatient(t)
			portmap := strings.Replace(portmapPlugin, "{", `{"backend": "`+backend+`", `, 1)
			runtime := p.network(p.referenceList(gatewayBridge+`, "ipMasq": true`, firewallPlugin, portmap), sandbox.ReferenceDir(t))
			dropForwarding(p.Host)
			p.isHealthy()
			neighbor := p.startWith(runtime, nil)
			p.isHealthy()

			// The firewall plugin accepts no new connection from outside, and the bridge has no hairpin unless it is asked.
			pod := p.startWith(runtime, nil, webPort(80))
			wantCutOff(t, p.site.router, p.addrs[:1], 80)
			gone := p.vanish(runtime, webPort(81))
			p.finds("error forward-dropped|(10.88.0.3): connections to their mapped ports", "warning port-without-hairpin|"+p.portOf(pod).Attrs().Name,
				"warning stale-lease|"+gone, "warning stale-port-map|port 81|10.88.0.4|"+gone)
			p.ok(os.Remove(p.path("cni/apps/10.88.0.4")))
			p.site.write(p.path("cni/apps/last_reserved_ip.0"), "10.88.0.3")
			heir := p.startWith(runtime, nil)
			p.shell("iptables -P FORWARD ACCEPT")
			p.follow(p.finds("warning port-without-hairpin", "warning stale-port-map|passed to container \""+heir.Name())[1:])

			p.bridgeNetfilter("0")
			if backend == "iptables" { // which masquerades the whole subnet's connections to a port
				wantAnswers(t, neighbor.Host, p.addrs[:1], 80)
				p.isHealthy()
				p.shell("iptables -t nat -N KUBE-SERVICES")
				p.finds("error bridge-netfilter-off|bridge-nf-call-iptables is 0|apps0|a Service")
				p.shell("ip link set apps0 type bridge nf_call_iptables 1")
				p.finds("warning port-without-hairpin|10.88.0.2|10.88.0.3")
			} else {
				wantCutOff(t, neighbor.Host, p.addrs[:1], 80)
				p.finds("error bridge-netfilter-off|mapped ports of 10.88.0.3")
			}
		})
	}
}

func TestDoctorSparesAPortWhoseAddressAnOldNetworkHad(t *testing.T) {
	p := newPatient(t)
	runtime := p.network(p.referenceList(gatewayBridge+`, "hairpinMode": true`, portmapPlugin), sandbox.ReferenceDir(t))
	pod := p.startWith(runtime, nil, webPort(80))
	p.site.write(p.path("before/var/lib/cni/networks/old/"+pod.addrs[0].String()), "another\r\neth0")
	p.isHealthy("--host-root", p.path("before"))
}

func TestDoctorOnMasqueradeForAMissingLink(t *testing.T) {
	p := newPatient(t)
	p.startWith(p.network(p.referenceList(`"type": "ptp"`), sandbox.ReferenceDir(t)), nil)
	p.shell(`iptables -t nat -A POSTROUTING -s 10.8.0.0/24 -o tun0 -j MASQUERADE; iptables -t nat -A POSTROUTING ! -o vlan+ -d 10.9.0.0/16 -j MASQUERADE
		for link in ens+ eth+; do iptables -t nat -A POSTROUTING ! -d 10.0.0.0/16 -o $link -j MASQUERADE; done`)
	p.isHealthy()
	p.shell(`iptables -t nat -D POSTROUTING 4; iptables-legacy -t nat -A POSTROUTING -s 10.88.0.0/16 -o eth9 -j SNAT --to 10.0.1.10
		nft 'add table inet site; add chain inet site out { type nat hook postrouting priority 100; }; add rule inet site out oifname { "wan0", "wan1" } masquerade'`)
	p.follow(p.finds("warning masquerade-link-missing|rule 3|iptables-nft|ens*|default route is by eth0",
		"warning masquerade-link-missing|iptables-legacy|eth9", "warning masquerade-link-missing|inet site|wan0 or wan1"))
	p.isHealthy()
}

func TestDoctorOnOthersNAT(t *testing.T) {
	const masquerade = "iptables -t nat -A POSTROUTING -s 10.244.0.0/16 ! -d 10.244.0.0/16 -j MASQUERADE"
	start := func(t *testing.T, settings string) (*patient, *tenant) {
		p := newPatient(t)
		p.mustUp("pods: {cidrs: [10.244.0.0/16], " + settings + "}")
		p.site.router.Route("10.244.0.0/16", p.addrs[0].String())
		return p, p.start()
	}
	seenAs := func(t *testing.T, pod *tenant, source netip.Addr) {
		t.Helper()
		wantSources(t, pod.Host, siteOutside[:1], []netip.Addr{source})
	}
	t.Run("an exception", func(t *testing.T) {
		p, pod := start(t, "masquerade: {except: [192.0.2.0/24]}")
		p.shell(masquerade)
		seenAs(t, pod, pod.addrs[0])
		p.isHealthy()
		p.nft("table ip early { chain out { type nat hook postrouting priority 50; ip daddr != 10.0.0.0/8 masquerade; }; }")
		seenAs(t, pod, p.addrs[0])
		p.finds("error nat-overridden|chain out of nftables table ip early|towards 192.0.2.0|keep their own address|nft delete rule ip early out handle")
	})
	t.Run("masquerade off", func(t *testing.T) {
		p, pod := start(t, "masquerade: false")
		p.shell("iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE")
		p.isHealthy()
		p.shell(strings.Replace(masquerade, "iptables", "iptables-legacy", 1))
		seenAs(t, pod, p.addrs[0])
		p.finds("warning nat-overridden|iptables-legacy -t nat -D POSTROUTING 1|the internet")
	})
	t.Run("another dataplane", func(t *testing.T) {
		p := newPatient(t)
		p.startWith(p.network(p.referenceList(gatewayBridge+`, "ipMasq": true`), sandbox.ReferenceDir(t)), nil)
		p.isHealthy(p.spec("pods: {dataplane: kubenet, cidrs: [10.88.0.0/16]}"))
		p.findsWith([]string{p.spec("pods: {dataplane: kubenet, cidrs: [10.88.0.0/16], masquerade: {except: [192.168.0.0/16]}}")},
			"warning nat-overridden|chain CNI-|towards 192.168.0.0")
	})
}
