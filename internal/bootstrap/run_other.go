//go:build !linux

package bootstrap

import (
	"context"
	"errors"
	"io"
)

// Run needs Linux.
func (*Plan) Run(context.Context, io.Writer) error {
	return errors.New("eks bootstrap needs Linux\n\trun it on the node itself, from its user data")
}
