//go:build !linux

package node

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("the node commands need Linux\n\trun them on the node itself; check and explain work here")

// Up needs Linux.
func Up(context.Context, Request) (*Outcome, error) { return newOutcome(), errNeedsLinux }

// Down needs Linux.
func Down(Dirs, bool) (*Outcome, error) { return newOutcome(), errNeedsLinux }

// ReadStatus needs Linux.
func ReadStatus(Dirs) (*Status, error) { return nil, errNeedsLinux }
