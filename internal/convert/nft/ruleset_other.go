//go:build !linux

package nft

import (
	"errors"

	"github.com/plumbline-cni/plumbline/internal/plan"
)

func ruleset(*plan.Node) (string, error) {
	return "", errors.New("nft is rendered by the datapath, which only the Linux build holds\n\trun this command on Linux; it needs no root")
}
