//go:build !linux

package node

// InstallLoopback has nothing to do where [Up] cannot run.
func InstallLoopback(Dirs) ([]string, error) { return nil, nil }
