//go:build linux

package host

import (
	"cmp"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// Swap is [datapath.Kernel.Swap] under the node's lock. The stored plan grows with
// the cluster, so it is neither read nor written: it lags until the caller's next [Up].
func Swap(dirs Dirs, kernel *datapath.Kernel, before, after *plan.Node) (changes []string, err error) {
	lock, err := acquire(cmp.Or(dirs.Run, DefaultRunDir))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	return kernel.Swap(before, after)
}
