package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/agent/kubernetes"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/node"
)

// softMemoryLimit has garbage collected sooner in a large cluster. A pass over 5,000 Nodes holds about 30 MB at once.
const softMemoryLimit = 48 << 20

// kubernetesFlags say how the agent reaches Kubernetes.
type kubernetesFlags struct {
	api      kubeapi.Config
	nodeName string
}

func (f *kubernetesFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.api.Kubeconfig, "kubeconfig", "", "the `file` that leads to Kubernetes (default: the pod's service account, else $KUBECONFIG)")
	flags.StringVar(&f.api.Server, "api-server", "", "the API server's own `URL`, in place of its ClusterIP or the kubeconfig's")
	flags.StringVar(&f.nodeName, "node-name", "", "the `name` of this node's Node (default: $NODE_NAME, else the host's name)")
}

// connect sets the configuration's Orchestrator. With a file of members it may leave it nil.
func (f *kubernetesFlags) connect(c *agent.Config) error {
	c.Prepare = node.InstallLoopback
	if f.api.Kubeconfig == "" && f.api.Server == "" {
		inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""
		switch {
		case c.MembersFile != "": // no cluster is written to on the strength of the environment alone
			return nil
		case !inPod && os.Getenv("KUBECONFIG") == "":
			return errors.New("the agent has no way to learn of the nodes\n\trun it in a pod, give --kubeconfig, or list them with --members")
		case !inPod:
			f.api.Kubeconfig = os.Getenv("KUBECONFIG")
		}
	}
	name, err := f.name()
	if err != nil {
		return err
	}
	api, err := kubeapi.New(f.api)
	if err != nil {
		return err
	}
	c.Orchestrator = kubernetes.New(api, name)
	if c.Policies == nil {
		c.Policies = kubernetes.NewPolicies(api)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemoryLimit)
	}
	return nil
}

func (f *kubernetesFlags) name() (string, error) {
	host, _ := os.Hostname() // an empty name is refused below
	name := cmp.Or(f.nodeName, os.Getenv("NODE_NAME"), strings.ToLower(host))
	if !regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$`).MatchString(name) {
		return "", fmt.Errorf("%q cannot be the name of a Node\n\tgive --node-name as kubectl get nodes shows it", name)
	}
	return name, nil
}
