//go:build !linux

package doctor

import (
	"context"
	"errors"
)

// Examine needs Linux.
func Examine(context.Context, *Request) (*Result, error) {
	return nil, errors.New("doctor needs Linux\n\trun it on the node itself; check and explain work here")
}
