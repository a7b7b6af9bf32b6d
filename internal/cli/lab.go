package cli

import "github.com/spf13/cobra"

func labCommands(*app) []*cobra.Command { return nil }
