package cli

import (
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

func TestTheWayToKubernetesIsChecked(t *testing.T) {
	for _, name := range []string{"KUBERNETES_SERVICE_HOST", "KUBECONFIG"} {
		t.Setenv(name, "")
	}
	missing := kubeapi.Config{Kubeconfig: t.TempDir() + "/none"}
	for says, f := range map[string]kubernetesFlags{
		"run it in a pod, give --kubeconfig": {},
		"cannot be the name of a Node":       {missing, "../secrets"},
		"read the kubeconfig":                {missing, "a"},
		"outside a pod, give --kubeconfig":   {kubeapi.Config{Server: "https://127.0.0.1:1"}, "a"},
	} {
		if err := f.connect(&agent.Config{}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gives %v, not %q", f, err, says)
		}
	}

	t.Setenv("KUBECONFIG", missing.Kubeconfig)
	c := agent.Config{MembersFile: "members.yaml"}
	if err := new(kubernetesFlags).connect(&c); err != nil || c.Orchestrator != nil {
		t.Errorf("with a file of members, it took the environment's cluster: %v", err)
	}
}
