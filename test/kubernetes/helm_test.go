//go:build e2e && linux

package kubernetes_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// objects reads manifests, by kind.
func objects(t *testing.T, manifests string) map[string]object {
	t.Helper()
	all := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all[fmt.Sprint(o["kind"])] = o
	}
}

func helm(t *testing.T, h *sandbox.Host, args ...string) sandbox.Result {
	t.Helper()
	return h.Exec(sandbox.Command{
		Args: append([]string{"helm", "template", "plumbline", "../../deploy/helm/plumbline", "--namespace", "kube-system"}, args...),
		Env:  []string{"HOME=" + t.TempDir(), "KUBECONFIG=/dev/null"},
	})
}

func TestTheChartGivesWhatRenderDoes(t *testing.T) {
	h := sandbox.NewHost(t, "desk")
	const image, server = "registry.example.com/net/plumbline@sha256:12", "https://[fd99::1]:6443"
	for _, c := range []struct {
		flags, values []string
		policy        string
	}{
		{},
		{policy: "  networkPolicy: true\n"},
		{policy: "  networkPolicy: false\n"},
		{[]string{"--image", image, "--api-server", server}, []string{"--set-literal", "image=" + image, "--set-literal", "apiServer=" + server}, ""},
	} {
		want := objects(t, render(t, h, withPods(c.policy)+"name: '{{ fail \"text\" }}'\n", c.flags...))
		spec := writeFile(t, t.TempDir()+"/cluster.yaml", want["ConfigMap"]["data"].(object)["cluster.yaml"].(string))
		got := helm(t, h, append(c.values, "--set-file", "spec="+spec)...)
		if diff := cmp.Diff(want, objects(t, got.Stdout)); diff != "" {
			t.Errorf("with %q (-render +helm):\n%s%s", c.flags, diff, got.Stderr)
		}
	}
	if got := helm(t, h); got.Code == 0 || !strings.Contains(got.Stderr, "--set-file spec=") {
		t.Errorf("without a spec, helm exits %d: %s", got.Code, got.Stderr)
	}
}

func TestBothMountNetworkdForENIs(t *testing.T) {
	h := sandbox.NewHost(t, "desk")
	const spec = "apiVersion: plumbline/v1\npods: {addresses: aws-eni}\n"
	want := objects(t, render(t, h, spec))["DaemonSet"]
	got := helm(t, h, "--set-file", "spec="+writeFile(t, t.TempDir()+"/cluster.yaml", spec))
	if diff := cmp.Diff(want, objects(t, got.Stdout)["DaemonSet"]); diff != "" || strings.Count(encode(want), "/run/systemd/network") != 2 {
		t.Errorf("%s (-render +helm):\n%s%s", encode(want), diff, got.Stderr)
	}
}

func TestTheChartTakesItsValues(t *testing.T) {
	got := helm(t, sandbox.NewHost(t, "desk"), "--namespace", "net", "--set",
		"spec=x,port=9100,exposeMetrics=true,cniBinDir=/home/kubernetes/bin,admissionPolicy=false,extraArgs={--resync=1m}")
	all := objects(t, got.Stdout)
	text := encode(all["DaemonSet"])
	for _, want := range []string{`"--listen=:9100","--resync=1m"]`, `"port":9100`, `"path":"/home/kubernetes/bin"`, `"namespace":"net"`} {
		if !strings.Contains(text, want) {
			t.Errorf("the DaemonSet lacks %s: %s%s", want, text, got.Stderr)
		}
	}
	if all["ValidatingAdmissionPolicy"] != nil || strings.Contains(got.Stdout, "kube-system") {
		t.Errorf("the policy or kube-system is still there:\n%s", got.Stdout)
	}
}
