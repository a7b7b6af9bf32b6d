//go:build !linux

package agent

import (
	"context"
	"errors"
)

// Run needs Linux.
func Run(context.Context, Config) error {
	return errors.New("the agent needs Linux\n\trun it on the node itself; check and explain work here")
}
