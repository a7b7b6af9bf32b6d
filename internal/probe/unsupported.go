//go:build !linux

package probe

import (
	"context"
	"errors"
	"io"
)

var errNeedsLinux = errors.New("the probe needs Linux\n\trun it on the node itself")

// Run needs Linux.
func Run(context.Context, Request) (Report, error) { return Report{}, errNeedsLinux }

// Inside needs Linux.
func Inside(io.Reader, io.Writer) error { return errNeedsLinux }
