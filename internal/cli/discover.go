package cli

import "github.com/spf13/cobra"

func discoverCommands(*app) []*cobra.Command { return nil }
