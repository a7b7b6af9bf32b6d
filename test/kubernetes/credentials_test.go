//go:build e2e && linux

package kubernetes_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// testBadCredentials runs the agent by hand, on a machine that the real API server will have nothing to do with.
func (s *site) testBadCredentials(t *testing.T) {
	name, host, _ := s.join(t)
	read := func(user string) string {
		text, err := os.ReadFile(s.kubeconfig(t, user))
		must(t, err)
		return string(text)
	}
	other := httptest.NewTLSServer(nil)
	other.Close()
	otherCA := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw}))
	for says, kubeconfig := range map[string]string{
		"is unreachable":                   strings.Replace(read(admin), ":6443", ":6444", 1),
		"certificate that does not verify": regexp.MustCompile(`data":"[^"]+`).ReplaceAllLiteralString(read(admin), `data":"`+otherCA),
		"401 Unauthorized":                 read("nobody"),
		"403 Forbidden":                    read(stranger),
	} {
		dir := t.TempDir()
		agent := start(host, "agent", sandbox.Plumbline(t), "agent", writeFile(t, dir+"/spec.yaml", clusterSpec),
			"--kubeconfig", writeFile(t, dir+"/kubeconfig", kubeconfig), "--node-name", name,
			"--state-dir", dir+"/state", "--run-dir", t.TempDir(), "--cni-conf-dir", dir+"/conf", "--cni-bin-dir", dir+"/bin")
		await(t, "the agent to say "+says, func() error {
			if !strings.Contains(agent.Output(), says) {
				return fmt.Errorf("it said:\n%s", agent.Output())
			}
			return nil
		})
		agent.Stop(os.Kill)
		if strings.Contains(agent.Output(), tokenOf("")) {
			t.Errorf("a token is in the log:\n%s", agent.Output())
		}
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != 2 || host.Run("nft", "list", "ruleset") != "" {
			t.Errorf("after %q the node has been changed: %v, %v", says, entries, err)
		}
	}
}
