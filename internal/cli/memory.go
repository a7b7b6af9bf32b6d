package cli

import (
	"os"
	"runtime/debug"
)

// collectEarly lets the heap grow by that percentage between collections, unless the user has set GOGC.
func collectEarly(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
