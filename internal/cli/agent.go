package cli

import "github.com/spf13/cobra"

func agentCommands(*app) []*cobra.Command { return nil }
