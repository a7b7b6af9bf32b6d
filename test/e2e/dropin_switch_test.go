//go:build linux && e2e

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// bothWays returns a runtime for the reference plugins, and the same one with the drop-in first in its path.
func (r *rig) bothWays(list string) (reference, dropIn *sandbox.Runtime) {
	r.node.SetSysctl("net/ipv6/conf/default/accept_dad", "0") // or the reference's bridge is deaf for a second
	reference, dropIn = r.node.Runtime(list, sandbox.ReferenceDir(r.t)), r.dropIn(list)
	cache := r.t.TempDir()
	for _, runtime := range []*sandbox.Runtime{reference, dropIn} {
		runtime.CNI = libcni.NewCNIConfigWithCacheDir(runtime.CNI.Path, cache, nil)
	}
	return reference, dropIn
}

// mentions returns the lines of the node's rules that name the pod or one of its addresses.
func (r *rig) mentions(pod *rigPod) []string {
	rules := r.node.Run("sh", "-c", "iptables-save && ip6tables-save && nft list ruleset")
	words := []string{regexp.QuoteMeta(pod.conf.ContainerID)}
	for _, a := range pod.addrs {
		words = append(words, regexp.QuoteMeta(a.String()))
	}
	return regexp.MustCompile(`(?m)^.*(`+strings.Join(words, "|")+`)\b.*$`).FindAllString(rules, -1)
}

func (r *rig) wantGone(pod *rigPod) {
	r.t.Helper()
	if left := r.mentions(pod); left != nil {
		r.t.Errorf("rules are left:\n%s", strings.Join(left, "\n"))
	}
	if links := pod.Run("cat", "/proc/thread-self/net/dev"); strings.Contains(links, "eth0") {
		r.t.Error("the pod keeps its interface")
	}
}

func TestDropInTakesOverRunningPods(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"iptables", "nftables"} {
		t.Run(backend, func(t *testing.T) {
			r := newRig(t)
			r.dropForwarding()
			reference, dropIn := r.bothWays(r.nomadList(fmt.Sprintf(`, "ipMasqBackend": %q`, backend), "", fmt.Sprintf(`, "backend": %q`, backend)))
			r.asNomadDoes()
			stays, checked := r.add(reference, r.pod(80)), r.add(reference, r.pod(81))
			open, err := r.outside.Dial("tcp", netip.AddrPortFrom(rigNode[0], 80))
			r.ok(err)

			newer := r.add(dropIn, r.pod(82))
			r.wantAddrs(newer.addrs, rigAddrs("10.88.0.4", "fd00:88::4"))
			r.ok(dropIn.Check(checked.conf))
			for i, pod := range []*rigPod{stays, checked, newer} {
				r.serves(pod, uint16(80+i))
			}
			r.reaches(stays.Host, newer.addrs, rigPort, stays.addrs)
			r.reaches(newer.Host, stays.addrs, rigPort, newer.addrs)
			r.reaches(stays.Host, rigNode, 82, rigGateways)
			_, err = open.Seen()
			r.ok(err)

			for _, pod := range []*rigPod{stays, checked} {
				if r.mentions(pod) == nil {
					t.Fatal("the reference plugins made no rules, or they went early")
				}
				r.ok(dropIn.Del(pod.conf))
				r.wantGone(pod)
			}
			if chains := regexp.MustCompile(`CNI-(DN-)?[0-9a-f]{21}`).FindString(r.node.Run("nft", "list", "ruleset")); chains != "" {
				t.Errorf("the chain %s is left", chains)
			}
			r.wantReserved("nomad", newer)
			r.serves(r.add(dropIn, r.pod(80)), 80)
		})
	}
}

// asNomadDoes adds the rule that Nomad itself adds in bridge mode.
func (r *rig) asNomadDoes() {
	r.node.Run("sh", "-c", `iptables -N NOMAD-ADMIN; iptables -A NOMAD-ADMIN -o nomad -d 10.88.0.0/24 -j ACCEPT &&
		ip6tables -N NOMAD-ADMIN; ip6tables -A NOMAD-ADMIN -o nomad -d fd00:88::/64 -j ACCEPT`)
}

func TestDropInRepairsAPodOfTheReference(t *testing.T) {
	r := newRig(t)
	reference, dropIn := r.bothWays(r.nomadList("", "", ""))
	old := r.add(reference, r.pod(80))
	r.node.FlushRuleset()
	r.ok(dropIn.Check(old.conf))
	r.serves(old, 80)
}

func TestDropInOutranksAStaleMapping(t *testing.T) {
	r := newRig(t)
	reference, dropIn := r.bothWays(r.nomadList("", "", ""))
	r.add(dropIn, r.pod()) // so that our chains are not the newer
	lost := r.add(reference, r.pod(80))
	lost.Run("ip", "link", "del", "eth0")
	r.serves(r.add(dropIn, r.pod(80)), 80)
}

func TestDropInHandsBackUnderRunningPods(t *testing.T) {
	r := newRig(t)
	r.dropForwarding()
	r.asNomadDoes()
	reference, dropIn := r.bothWays(r.nomadList("", "", ""))
	mine := r.add(dropIn, r.pod(80))
	r.install("--hand-back")

	theirs := r.add(dropIn, r.pod(81))
	if port := theirs.result.Interfaces[1].Name; !strings.HasPrefix(port, "veth") {
		t.Errorf("the new pod has the port %s, which is not the reference plugin's", port)
	}
	r.wantReserved("nomad", mine, theirs)
	for i, pod := range []*rigPod{mine, theirs} {
		r.ok(dropIn.Check(pod.conf))
		r.serves(pod, uint16(80+i))
	}
	r.ok(dropIn.Del(mine.conf))
	r.wantGone(mine)
	next := r.add(dropIn, r.pod(80))
	r.serves(next, 80)

	r.down()
	if rules := r.node.Run("sh", "-c", "iptables-save; ip6tables-save; nft list tables"); strings.Contains(rules, "plumbline") {
		t.Errorf("node down left rules:\n%s", rules)
	}
	r.ok(reference.Check(theirs.conf))
	r.serves(theirs, 81)
	r.ok(reference.Del(theirs.conf))
	r.wantReserved("nomad", next)
}

// The directory may also just be taken off the path, if node down follows the last of its pods.
func TestReferenceDeletesAPodOfTheDropIn(t *testing.T) {
	r := newRig(t)
	reference, dropIn := r.bothWays(r.nomadList("", "", ""))
	mine := r.add(dropIn, r.pod(80))
	theirs := r.add(reference, r.pod(81))
	r.wantReserved("nomad", mine, theirs)
	r.serves(mine, 80)
	r.ok(reference.Del(mine.conf))
	r.down()
	r.wantGone(mine)
	r.wantReserved("nomad", theirs)
	r.serves(r.add(reference, r.pod(80)), 80)
}

func TestDropInReportsWhatIsInIptablesLegacy(t *testing.T) {
	r := newRig(t)
	r.install()
	legacy := t.TempDir()
	program, err := exec.LookPath("iptables-legacy")
	r.ok(err)
	r.ok(os.Symlink(program, filepath.Join(legacy, "iptables")))
	r.ok(os.Symlink(program, filepath.Join(legacy, "ip6tables")))
	pod := r.pod()
	bridge := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "old", "type": "bridge", "isGateway": true, "ipMasq": true,
		"ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "dataDir": %q}}`, r.dir+"/cni")
	theirs := *r
	theirs.bin = sandbox.ReferenceDir(t)
	path := "PATH=" + legacy + ":" + os.Getenv("PATH")
	added := theirs.standIn("bridge", "ADD", pod, bridge, path)
	firewall := `{"cniVersion": "1.0.0", "name": "old", "type": "firewall", "prevResult": ` + added.Stdout + "}"
	if opened := theirs.standIn("firewall", "ADD", pod, firewall, path); added.Code != 0 || opened.Code != 0 {
		t.Fatalf("%+v\n%+v", added, opened)
	}

	installed := r.node.Exec(sandbox.Command{Args: []string{sandbox.Plumbline(t), "node", "install", "--as-reference", "--cni-bin-dir", r.bin}})
	if !strings.Contains(installed.Stderr, "iptables-legacy") {
		t.Errorf("install does not tell of the rules: %+v", installed)
	}
	deleted := r.standIn("bridge", "DEL", pod, bridge)
	_, command, told := strings.Cut(deleted.Stderr, "remove them with: ")
	if deleted.Code != 0 || !told {
		t.Fatalf("DEL does not tell of the rules: %+v", deleted)
	}
	r.node.Run("sh", "-c", command)
	if rules := r.node.Run("iptables-legacy-save"); strings.Contains(rules, "10.88.0.") || !strings.Contains(rules, "CNI-FORWARD") {
		t.Errorf("after %s the rules are\n%s", command, rules)
	}
	r.wantReserved("old")
}
