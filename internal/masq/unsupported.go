//go:build !linux

package masq

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("masq-agent needs Linux\n\trun it on the node itself")

// Once needs Linux.
func Once(Options) ([]string, error) { return nil, errNeedsLinux }

// Remove needs Linux.
func Remove() ([]string, error) { return nil, errNeedsLinux }

// Run needs Linux.
func Run(context.Context, Options) error { return errNeedsLinux }
