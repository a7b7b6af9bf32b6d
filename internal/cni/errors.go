//go:build linux

package cni

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/ondisk"
)

// Our own error codes. The protocol leaves those from 100 to plugins.
const (
	codeTaken     = 100
	codeExhausted = 101
)

// coded gives an error its CNI code. Runtimes show only the text, so that holds the remedy.
func coded(err error) error {
	if err == nil {
		return nil
	}
	if has, ok := errors.AsType[*types.Error](err); ok {
		return has
	}
	_, inUse := errors.AsType[*host.InUseError](err)
	_, overlaps := errors.AsType[*host.OverlapError](err)
	_, file := errors.AsType[*fs.PathError](err)
	code, remedy := types.ErrInternal, ""
	switch {
	case errors.Is(err, host.ErrNotReady), errors.Is(err, host.ErrBusy), errors.Is(err, filelock.ErrHeld):
		code = types.ErrTryAgainLater
	case inUse, overlaps, errors.Is(err, host.ErrUnfit), errors.Is(err, datapath.ErrBridgeTaken), errors.Is(err, hostlocal.ErrOutside):
		code = types.ErrInvalidNetworkConfig
	case errors.Is(err, host.ErrTaken), errors.Is(err, hostlocal.ErrReserved):
		code = codeTaken
	case errors.Is(err, ipam.ErrExhausted):
		code = codeExhausted
	case errors.Is(err, datapath.ErrInterfaceTaken):
		code, remedy = types.ErrInvalidEnvironmentVariables, "set CNI_IFNAME to another name, or detach the network that made it"
	case file, ondisk.Unwritable(err), errors.Is(err, ondisk.ErrNewer), errors.Is(err, ondisk.ErrDamaged):
		code = types.ErrIOFailure
	}
	if errors.Is(err, fs.ErrPermission) {
		remedy = "run the plugin as root"
	}
	return types.NewError(code, strings.ReplaceAll(err.Error(), "\n", "; "), remedy)
}

// addProtocolRemedy completes an error of the protocol library, which refuses some calls before we see them.
func addProtocolRemedy(failure *types.Error) {
	remedy := map[uint]string{
		types.ErrIncompatibleCNIVersion: `set "cniVersion" to one of those that has this command, such as "1.1.0"`,
		types.ErrDecodingFailure:        "give one JSON object on standard input, without comments or trailing commas",
		types.ErrInvalidNetworkConfig:   `give the network a "name" of letters, digits, "_", "." and "-"`,
		types.ErrInvalidEnvironmentVariables: "set CNI_COMMAND, CNI_PATH, CNI_NETNS, a CNI_IFNAME of at most 15 characters, " +
			`and a CNI_CONTAINERID of letters, digits, "_", "." and "-"`,
	}[failure.Code]
	if failure.Details != "" && remedy != "" {
		failure.Details += "; "
	}
	failure.Details += remedy
}

// problems gathers all that is wrong with a configuration, so that it is told at once.
type problems []*types.Error

func (p *problems) add(code uint, message, remedy string) {
	*p = append(*p, types.NewError(code, message, remedy))
}

// err has the code of the first problem.
func (p problems) err() error {
	switch len(p) {
	case 0:
		return nil
	case 1:
		return p[0]
	}
	var messages, remedies []string
	for _, e := range p {
		messages, remedies = append(messages, e.Msg), append(remedies, e.Details)
	}
	return types.NewError(p[0].Code, strings.Join(messages, "; "), strings.Join(remedies, "; "))
}
