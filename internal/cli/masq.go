package cli

import "github.com/spf13/cobra"

func masqCommands(*app) []*cobra.Command { return nil }
