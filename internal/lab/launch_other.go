//go:build !linux

package lab

import "errors"

var errNeedsLinux = errors.New("the lab is built from Linux namespaces\n\trun it on Linux, or in a Linux virtual machine; check and explain work here")

// Run reports that the lab needs Linux.
func Run(Request, Terminal) (*Result, error) { return nil, errNeedsLinux }

// Inside reports that the lab needs Linux.
func Inside(Terminal) error { return errNeedsLinux }
