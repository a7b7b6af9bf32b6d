//go:build linux

package bench

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A report holds the medians of one run.
type report struct {
	races  []race
	crowds []crowd
	peakKB int64
}

type crowd struct {
	name                  string
	alone, quiet, crowded time.Duration
}

type race struct {
	name            string
	ours, reference time.Duration
	target          float64 // zero if there is none
}

func (r *report) markdown() string {
	var out strings.Builder
	row := func(met bool, cells ...string) {
		fmt.Fprintf(&out, "| %s | %s |\n", strings.Join(cells, " | "), map[bool]string{true: "yes", false: "**no**"}[met])
	}
	out.WriteString("| Measure | Plumbline | Reference chain | Ratio | Target | Met |\n|---|--:|--:|---|---|---|\n")
	for _, c := range r.races {
		ratio := float64(c.reference) / float64(c.ours)
		if c.target == 0 {
			fmt.Fprintf(&out, "| %s | %s | %s | %.1f times faster | | |\n", c.name, ms(c.ours), ms(c.reference), ratio)
			continue
		}
		row(ratio >= c.target, c.name, ms(c.ours), ms(c.reference),
			fmt.Sprintf("%.1f times faster", ratio), fmt.Sprintf("%g or more", c.target))
	}
	for _, c := range r.crowds {
		fmt.Fprintf(&out, "| %s at %d pods | %s | | | | |\n", c.name, fewPods, ms(c.alone))
		fmt.Fprintf(&out, "| %s at %d pods, beside the crowded node | %s | | | | |\n", c.name, fewPods, ms(c.quiet))
		// Against the earlier figure, since a cost that the whole kernel shares would hide in the other.
		growth := float64(c.crowded) / float64(c.alone)
		row(growth <= crowdFactor, fmt.Sprintf("%s at %s pods", c.name, grouped(*crowdSize)), ms(c.crowded), "",
			fmt.Sprintf("%.2f times that at %d", growth, fewPods), fmt.Sprintf("%g or less", crowdFactor))
	}
	megabytes := float64(r.peakKB) * 1024 / 1e6
	row(megabytes < memoryMB, "Peak resident memory", fmt.Sprintf("%.1f MB", megabytes), "", "", fmt.Sprintf("under %d MB", memoryMB))
	return out.String()
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

// conditions says what the figures were taken on.
func conditions(b *testing.B) string {
	host := sandbox.NewHost(b, "host")
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // not every architecture names its model
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			processor = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("Medians over %d pods. %d cores (%s), Linux %s, %s, reference plugins %s, %s.",
		*podCount, runtime.NumCPU(), processor, host.Sysctl("kernel/osrelease"), runtime.Version(),
		sandbox.ReferenceVersion, strings.TrimSpace(host.Run("iptables", "--version")))
}
