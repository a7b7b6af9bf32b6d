//go:build !linux

package discover

import "errors"

// Links needs Linux.
func Links() ([]Link, error) { return nil, errors.New("a node's links can be read only on Linux") }
