//go:build !linux

package node

// Install needs Linux.
func Install(InstallRequest) (*Outcome, error) { return newOutcome(), errNeedsLinux }
