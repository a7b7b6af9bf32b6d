//go:build linux

// Package datapath measures TCP through Plumbline, through the reference plugins and
// over a bare veth. docs/performance.md explains the method.
package datapath

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

var (
	crowdSize = flag.Int("crowd", 1000, "pods on the crowded nodes")
	realPods  = flag.Int("real", fewPods, "pods of a reference node that go through its whole ADD, before rules are copied")
	rounds    = flag.Int("rounds", 101, "turns for each figure")
)

const (
	fewPods  = 10
	mostPods = 1000 // a bridge has 1,023 ports
	// mappedSpeedup is the target for new connections through a mapped port of a crowded node.
	mappedSpeedup = 1.5
)

func TestMain(m *testing.M) { os.Exit(sandbox.Run(m.Run, sandbox.OurPlugin, sandbox.ReferencePlugins)) }

// The columns of a row. twin is a second site just like ours, so what sets the two apart is noise.
const (
	bare = iota
	ours
	twin
	bridge
	ptp
	columns
)

// A row is one measure along one path, with each column's rate in every round.
type row struct {
	measure *measure
	path    path
	pods    int
	sites   [columns]site
	rates   [columns][]float64
}

// BenchmarkDataPath prints its figures as Markdown. It is meant to run once, with -benchtime 1x.
func BenchmarkDataPath(b *testing.B) {
	if _, err := exec.LookPath("iptables"); err != nil {
		b.Fatal("the reference plugins need iptables: install it and run this again")
	}
	if *crowdSize <= fewPods || *crowdSize > mostPods || *rounds < 1 {
		b.Fatalf("-crowd must be from %d to %d, and -rounds at least 1", fewPods+1, mostPods)
	}
	sizes, sites := []int{fewPods, *crowdSize}, map[int][columns]site{}
	for _, pods := range sizes {
		fmt.Fprintf(os.Stderr, "nodes with %d pods\n", pods)
		sites[pods] = [columns]site{
			bare:   newBareSite(b),
			ours:   newSite(b, plumbline, pods),
			twin:   newSite(b, plumbline, pods),
			bridge: newSite(b, reference(`"type": "bridge", "bridge": "nomad", "isGateway": true, "forceAddress": true`), pods),
			ptp:    newSite(b, reference(`"type": "ptp"`), pods),
		}
	}
	var rows []*row
	for _, m := range []*measure{throughput, exchanges, connections} {
		for _, p := range []path{sameNode, acrossNodes, mappedPort} {
			for _, pods := range sizes {
				rows = append(rows, &row{measure: m, path: p, pods: pods, sites: sites[pods]})
			}
		}
	}
	fmt.Fprintf(os.Stderr, "%d rounds\n", *rounds)
	pin(b)
	order := rand.New(rand.NewPCG(1, 1))
	for range *rounds {
		for _, r := range rows {
			for _, column := range order.Perm(columns) {
				r.rates[column] = append(r.rates[column], r.sites[column][r.path].rate(r.measure))
			}
		}
	}
	report(rows)
	// Without it, the bridge's own traffic would meet no rule.
	filtering, _ := os.ReadFile("/proc/sys/net/bridge/bridge-nf-call-iptables") // absent with its module
	fmt.Printf("\nMedians of %d turns. Bridge netfilter on: %t.\n", *rounds, slices.Contains(filtering, '1'))
}

// pin keeps the benchmark on one thread, and that on one processor.
func pin(b *testing.B) {
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		b.Fatal(err)
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		b.Fatal(err)
	}
}

// against is the median of our rate over the column's, round by round, so that slow drifts cancel.
func (r *row) against(column int) float64 {
	ratios := slices.Clone(r.rates[ours])
	for i := range ratios {
		ratios[i] /= r.rates[column][i]
	}
	return median(ratios)
}

func median(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }

func report(rows []*row) {
	noise := map[*measure]float64{}
	for _, r := range rows {
		noise[r.measure] = max(noise[r.measure], math.Abs(r.against(twin)-1))
	}
	fmt.Println("\n| Measure | Path | Pods | Bare veth | Plumbline | `bridge` | `ptp` | To itself | To `bridge` | To `ptp` | Target | Met |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|")
	for _, r := range rows {
		fmt.Printf("| %s | %s | %d ", r.measure.name, r.path, r.pods)
		for _, column := range []int{bare, ours, bridge, ptp} {
			fmt.Printf("| "+r.measure.format+" ", median(r.rates[column]))
		}
		target, met := 1-noise[r.measure], "yes"
		if r.measure == connections && r.path == mappedPort && r.pods > fewPods {
			target = mappedSpeedup
		}
		if min(r.against(bridge), r.against(ptp)) < target {
			met = "**no**"
		}
		fmt.Printf("| %.3f | %.3f | %.3f | %.3f | %s |\n", r.against(twin), r.against(bridge), r.against(ptp), target, met)
	}
}
