// Command plumbline predicts a cluster's flows, sets its nodes up, and proves it with real packets.
package main

import (
	"os"

	"github.com/plumbline-cni/plumbline/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
