package cli

import "github.com/spf13/cobra"

func eksCommands(*app) []*cobra.Command { return nil }
