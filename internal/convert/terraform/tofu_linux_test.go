//go:build e2e

package terraform_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

// What OpenTofu reads from the rendered variables goes into a cluster as the module would put it there, and must give the spec's flows.
func TestOpenTofuReadsTheVariables(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/module")); err != nil {
		t.Fatal(err)
	}
	host := sandbox.NewHost(t, "tofu")
	tofu := func(args ...string) string {
		return host.Run(append([]string{"env", "TF_CLI_CONFIG_FILE=/dev/null", "tofu", "-chdir=" + dir}, args...)...)
	}
	const around = "apiVersion: plumbline/v1\nnetwork: {peers: [{name: near, cidrs: [10.200.0.0/16]}, {name: far, cidrs: [192.168.0.0/16]}], controlPlane: {cidrs: [172.16.0.0/28]}}\nnodes: [{name: w, publicIP: false}]\n"
	for _, pods := range []string{
		"networkPolicy: true", "masquerade: false, networkPolicy: true", "masquerade: {except: 10.0.0.0/8, linkLocal: true}, blockSize: {ipv4: 26}",
		"masquerade: {ipv4: false, always: 192.168.0.0/16}",
	} {
		overlay := fmt.Sprintf("name: '%s'\npods: {%s, options: {description: '%[1]s'}}\n---\n%[3]s", awkward, pods, around)
		code, text, errs := render(t, overlay)
		if code != 0 {
			t.Fatal(errs)
		}
		if said := tofu("plan", "-no-color", "-out", "plan", "-var-file", write(t, "gke.tfvars", []byte(text))); strings.Contains(said, "Warning") {
			t.Errorf("%s\n%s", text, said)
		}
		var shown struct {
			Changes struct {
				Seen struct {
					After struct {
						Name, Description, Config string
						NetworkPolicy, NoSNAT     bool
						MaxPods                   int
					}
				}
			} `json:"output_changes"`
		}
		if err := json.Unmarshal([]byte(tofu("show", "-json", "plan")), &shown); err != nil {
			t.Fatal(err)
		}
		seen := shown.Changes.Seen.After
		if seen.Name != awkward || seen.Description != awkward || seen.NetworkPolicy != strings.Contains(pods, "networkPolicy") {
			t.Errorf("OpenTofu read %+v from\n%s", seen, text)
		}

		lines := newGKE + nat + "ALL_SUBNETWORKS_ALL_IP_RANGES}\n" + gkeWith("pods", fmt.Sprintf(
			"network_policy: [{enabled: %t}], default_snat_status: [{disabled: %t}], default_max_pods_per_node: %d", seen.NetworkPolicy, seen.NoSNAT, seen.MaxPods))
		if seen.Config != "" {
			lines += configMap("'" + seen.Config + "'")
		}
		if strings.Contains(text, "Deploy the agent") {
			lines += "kubernetes_daemonset.agent {metadata: [{name: ip-masq-agent}]}"
		}
		got, _ := judged(t, write(t, "plan.json", plan(t, lines)), write(t, "around.yaml", []byte(around)))
		if want, _ := judged(t, write(t, "spec.yaml", []byte(gkeSpec+overlay))); !slices.Equal(got, want) {
			t.Errorf("%s: got\n%s\nwant\n%s", pods, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}
