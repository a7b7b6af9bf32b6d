//go:build linux

package lab

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/lab"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const metal = `apiVersion: plumbline/v1
network: {subnets: [{name: lan, cidrs: [192.168.10.0/24], egress: nat-gateway}]}
nodes: [{name: workers}]
pods: {cidrs: [10.244.0.0/16]}
`

// inShell runs a lab whose shell is given a script, and returns its result and what the script printed.
func inShell(t *testing.T, spec, host, script string) (run, lab.Result) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), "lab", write(t, "spec.yaml", spec), "--shell", host, "-o", "json")
	cmd.Env = append(os.Environ(), "SHELL=/bin/sh")
	r := finish(t, cmd, "exec >&2\n"+script)
	var result lab.Result
	r.decode(t, &result)
	return r, result
}

func TestABrokenNodeDisagrees(t *testing.T) {
	t.Parallel()
	r, result := inShell(t, metal, "workers-2", "echo 0 > /proc/sys/net/ipv4/ip_forward")
	if r.code != 1 || result.Agrees() {
		t.Errorf("with a node that does not forward, the lab exits %d and agrees: %v", r.code, result.Agrees())
	}
	for flow, want := range map[string]string{
		"pod -> internet (ipv4)":  "partial as nat-gateway",
		"pod -> pod (ipv4)":       "dropped",
		"node -> internet (ipv4)": "delivered as nat-gateway",
	} {
		if got := observed(t, result, flow); got != want {
			t.Errorf("%s is %s, want %s", flow, got, want)
		}
	}
}

func TestTheShellIsInTheChosenPod(t *testing.T) {
	t.Parallel()
	r, result := inShell(t, metal, "workers-2/pod-2", "cat /proc/thread-self/net/fib_trie; exit 3")
	_, printed, _ := strings.Cut(r.stderr, "Main:")
	if !strings.Contains(printed, "10.244.1.3") || strings.Contains(printed, "192.168.10.") {
		t.Errorf("the shell's addresses are not those of the pod:\n%s", r.stderr)
	}
	if r.code != 0 || !result.Agrees() {
		t.Errorf("after the shell, the lab exits %d", r.code)
	}
}

func TestEveryPodOfAFullNodeIsProbed(t *testing.T) {
	t.Parallel()
	spec := "../../examples/eni-endpoints-only.yaml" // three ENIs of five pods each
	result := mustAgree(t, spec, "--pods-per-node", "15")
	if got := result.Flows[0].Observed.Connections; got != 15*15 {
		t.Errorf("%s took %d connections, want one from each pod to each", result.Flows[0].Flow, got)
	}
	if r := plumbline(t, "lab", spec, "--pods-per-node", "16"); r.code != 2 || !strings.Contains(r.stderr, "addresses for 15 pods, not 16") {
		t.Errorf("one pod too many gives exit %d: %s", r.code, r.stderr)
	}
}

func TestUnknownFlowsAreSkippedNotAgreed(t *testing.T) {
	t.Parallel()
	result := mustAgree(t, "../../examples/eni-egress-unknown.yaml")
	var skipped []string
	for _, o := range result.Flows {
		if o.Skipped != "" && o.Observed == nil {
			skipped = append(skipped, o.String())
		}
	}
	if diff := cmp.Diff([]string{"pod -> internet (ipv4)", "node -> internet (ipv4)"}, skipped); diff != "" || result.StandIn {
		t.Errorf("stand-in: %v; skipped flows:\n%s", result.StandIn, diff)
	}
}

const manifest = `apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com}
spec:
  cloudProvider: aws
  networkCIDR: 172.20.0.0/16
  kubeProxy: {enabled: false}
  networking:
    cilium: {ipam: eni, enableNodePort: true, disableMasquerade: %v}
  subnets: [{name: a, zone: eu-west-1a, cidr: 172.20.0.0/19, type: Public}]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes}
spec: {role: Node, machineType: t3.medium, minSize: 2, maxSize: 2, subnets: [a]}
`

func TestAKOpsManifestLosesTheInternetWithoutMasquerade(t *testing.T) {
	t.Parallel()
	for disabled, want := range map[bool]string{false: "delivered as public-ip", true: "dropped"} {
		result := mustAgree(t, write(t, "cluster.yaml", fmt.Sprintf(manifest, disabled)))
		if got := observed(t, result, "pod -> internet (ipv4)"); got != want || !result.StandIn {
			t.Errorf("with disableMasquerade: %v, pods' way to the internet is %s (stand-in: %v), want %s", disabled, got, result.StandIn, want)
		}
	}
}

func TestTheLabNeedsNoOtherProgram(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), "lab", "-")
	cmd.Env = []string{}
	if r := finish(t, cmd, metal); r.code != 0 || !strings.Contains(r.stdout, "0 disagree, 0 skipped") {
		t.Errorf("with no PATH the lab exits %d:\n%s%s", r.code, r.stdout, r.stderr)
	}
}

// traces lists what a lab could leave: processes that carry its mark, mounts, links and temporary files.
func traces(t *testing.T, tmp string) []string {
	t.Helper()
	var found []string
	environs, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environs {
		if env, err := os.ReadFile(path); err == nil && strings.Contains(string(env), "TMPDIR="+tmp) {
			found = append(found, path)
		}
	}
	for _, pattern := range []string{tmp + "/*", "/run/lab"} {
		files, _ := filepath.Glob(pattern)
		found = append(found, files...)
	}
	for _, path := range []string{"/proc/self/mounts", "/proc/self/net/dev"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		found = append(found, slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool {
			return !strings.Contains(line, "/run/lab") && !strings.HasPrefix(strings.TrimSpace(line), "lab")
		})...)
	}
	return found
}

func TestNothingOutlastsAKilledLab(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		tmp := t.TempDir()
		cmd := exec.CommandContext(t.Context(), sandbox.Plumbline(t), "lab", write(t, "spec.yaml", metal))
		cmd.Env = []string{"TMPDIR=" + tmp}
		if signal == syscall.SIGKILL { // a shell that waits for input would keep a lab that survives alive for good
			cmd.Args = append(cmd.Args, "--shell", "pod")
			if _, err := cmd.StdinPipe(); err != nil {
				t.Fatal(err)
			}
		}
		progress, err := cmd.StderrPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		for lines := bufio.NewScanner(progress); lines.Scan(); {
			if strings.Contains(lines.Text(), "running node up") {
				break
			}
		}
		if running := traces(t, tmp); len(running) < 2 {
			t.Fatalf("a running lab shows only as %v", running)
		}
		if err := cmd.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if _, err := cmd.Process.Wait(); err != nil {
			t.Fatal(err)
		}
		for tries := 0; len(traces(t, tmp)) > 0; tries++ {
			if tries == 600 {
				t.Fatalf("after %v there remain %v", signal, traces(t, tmp))
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func TestForbiddenNamespacesGetARemedy(t *testing.T) {
	t.Parallel()
	// The limit is set in a user namespace of the test's own, and binds only what runs in that.
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", `echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" lab -`, sandbox.Plumbline(t))
	root := []syscall.SysProcIDMap{{Size: 1}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
	if r := finish(t, cmd, metal); r.code != 2 || !strings.Contains(r.stderr, "sysctl user.max_user_namespaces") {
		t.Errorf("exit %d: %s", r.code, r.stderr)
	}
}

func TestTheInnerCommandRefusesToRunByItself(t *testing.T) {
	t.Parallel()
	if r := plumbline(t, lab.InsideCommand); r.code != 2 || !strings.Contains(r.stderr, "use plumbline lab") {
		t.Errorf("exit %d: %s", r.code, r.stderr)
	}
}
