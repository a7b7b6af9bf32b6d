package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/agent"
)

// kubernetesFlags say how the agent reaches Kubernetes.
type kubernetesFlags struct{}

func (*kubernetesFlags) add(*cobra.Command) {}

// connect sets the configuration's Orchestrator. With a file of members it may leave it nil.
func (*kubernetesFlags) connect(c *agent.Config) error {
	if c.MembersFile == "" {
		return errors.New("the agent has no way to learn of the nodes\n\tlist them with --members")
	}
	return nil
}
