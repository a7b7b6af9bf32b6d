//go:build linux && e2e

package formats

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m, sandbox.ReferencePlugins) }

func mustRender(t *testing.T, target, text string, pools ...string) string {
	t.Helper()
	out, err := render(target, load(t, text), pools...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// validate gives Nomad a directory that holds the texts, and the little else that an agent needs.
func validate(t *testing.T, texts map[string]string) sandbox.Result {
	t.Helper()
	dir := t.TempDir()
	write(t, dir, "base.hcl", "data_dir = \"/var/lib/nomad\"\ndisable_update_check = true\n")
	for name, text := range texts {
		write(t, dir, name+map[bool]string{true: ".json", false: ".hcl"}[strings.HasPrefix(text, "{")], text)
	}
	return sandbox.NewHost(t, "client").Exec(sandbox.Command{Args: list("nomad", "config", "validate", dir)})
}

func TestNomadTakesWhatIsRenderedAndRead(t *testing.T) {
	for name, texts := range map[string]map[string]string{
		"the forms that are read": hairpinForms,
		"both families":           {"out": mustRender(t, "nomad", nomadPods+"cidrs: [10.9.0.0/20, \"fd00:9::/64\"]")},
		"a pool's name":           {"out": mustRender(t, "nomad", nomadPods+"\nnodes: [{name: plain}, {name: '"+oddName+"'}]", oddName)},
	} {
		if result := validate(t, texts); result.Code != 0 {
			t.Errorf("%s: %s%s", name, result.Stdout, result.Stderr)
		}
	}
	// The reader says of these that Nomad does not start.
	for _, text := range list("client { enabled = true, bridge_network_hairpin = true }", "bridge_network_hairpin_mode = true\nclient { enabled = true }") {
		holds(t, facts(t, load(t, text)), "Nomad does not start")
		if result := validate(t, map[string]string{"wrong": text}); result.Code == 0 {
			t.Errorf("Nomad takes %q", text)
		}
	}
}

func TestNFTTakesWhatIsRendered(t *testing.T) {
	node, checked := sandbox.NewHost(t, "node"), 0
	for seed := 0; checked < 25 && seed < 500; seed++ {
		c, err := input.Load(files(dataplaneKey.ReplaceAllString(randomspec.Seeded(seed), "dataplane: plumbline")))
		if err != nil {
			continue
		}
		out, err := render("nft", c, "blue")
		if err != nil {
			continue
		}
		checked++
		// It is also loaded, over the rules of the spec before.
		for _, args := range [][]string{list("nft", "-c", "-f", "-"), list("nft", "-f", "-")} {
			if result := node.Exec(sandbox.Command{Args: args, Stdin: out}); result.Code != 0 {
				t.Fatalf("seed %d: %s", seed, result.Stderr)
			}
		}
	}
	if checked < 25 {
		t.Fatalf("only %d specs could be rendered", checked)
	}
	holds(t, node.Run("nft", "list", "ruleset"), "table inet plumbline", "masquerade")
}

func TestPluginsTakeWhatIsRendered(t *testing.T) {
	const ranges = "cidrs: [10.9.0.0/24, \"fd00:9::/64\"]\n  mtu: 1400\n  "
	for name, settings := range map[string]string{
		"ours":      "masquerade: {except: 192.168.0.0/16, always: 192.168.9.0/24, linkLocal: false}\n  jobHairpin: true\n  chain: [{type: firewall}]",
		"reference": "dataplane: nomad-bridge",
	} {
		t.Run(name, func(t *testing.T) {
			node, pod := sandbox.NewHost(t, "node"), sandbox.NewPod(t, "pod")
			runtime := node.Runtime(mustRender(t, "cni", nomadPods+ranges+settings), sandbox.PluginDir(t), sandbox.ReferenceDir(t))
			conf := sandbox.Attachment(pod, sandbox.PortMapping{HostPort: 8080, ContainerPort: 80, Protocol: "tcp"})
			result, err := runtime.Add(conf)
			if err != nil {
				t.Fatal(err)
			}
			if got := sandbox.Addresses(result); len(got) != 2 || got[0].String() != "10.9.0.2" || got[1].String() != "fd00:9::2" {
				t.Errorf("the pod has %v", got)
			}
			if err := runtime.Del(conf); err != nil {
				t.Error(err)
			}
		})
	}
}

// The patches are laid over objects by kubectl's own merge, with no cluster.
func TestKubectlAppliesThePatches(t *testing.T) {
	for _, p := range []struct{ target, spec, object, want string }{
		{"aws-node", publicVPC + "pods: {dataplane: amazon-vpc, masquerade: false}", awsNode(`AWS_VPC_K8S_CNI_EXTERNALSNAT, value: "false"`, `POD_MTU, value: "1400"`), "mtu=1400"},
		{"cilium-config", office + "pods: {dataplane: cilium, cidrs: 10.244.0.0/16, masquerade: false}", ciliumConfig + "  enable-ipv4-masquerade: \"true\"\n  mtu: \"1400\"\n", "mtu=1400"},
		{"cilium-config", office + "pods: {dataplane: cilium, cidrs: 10.244.0.0/16, masquerade: {ipv4: false, always: 52.0.0.0/8}}", ciliumConfig + "  mtu: \"1400\"\n", "enable-ip-masq-agent=true"},
	} {
		dir := t.TempDir()
		patched := sandbox.NewHost(t, "desk").Run("kubectl", "patch", "--local", "-o", "yaml",
			"-f", write(t, dir, "object.yaml", p.object), "--patch-file", write(t, dir, "patch.yaml", mustRender(t, p.target, p.spec)))
		on := strings.Contains(p.spec, "always")
		holds(t, facts(t, load(t, patched)), p.want, map[bool]string{true: "masq4=true", false: "masq4=false"}[on])
	}
}
