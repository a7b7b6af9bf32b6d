//go:build linux

// Command plumbline-cni is the CNI plugin.
package main

import (
	"os"

	"github.com/plumbline-cni/plumbline/internal/cni"
)

func main() { os.Exit(cni.Main()) }
