//go:build linux

// Package scale measures how the cost of a check follows the size of the spec.
package scale

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cli"
)

type size struct{ pools, subnets, peers, count int }

// spec describes a cluster in which findings and fixes grow with the size too: the
// subnets are public, masquerade is off, and every other peer cannot answer pods.
func (s size) spec(pods string) string {
	var b strings.Builder
	b.WriteString("apiVersion: plumbline/v1\nnetwork:\n  provider: aws\n  cidrs: [10.0.0.0/8]\n  endpoints: [sts, s3]\n  subnets:\n")
	for i := range s.subnets {
		fmt.Fprintf(&b, "    - {name: s%d, cidrs: [10.%d.0.0/16], egress: %s}\n", i, i, []string{"internet-gateway", "nat-gateway"}[i%2])
	}
	b.WriteString("  peers:\n")
	for i := range s.peers {
		fmt.Fprintf(&b, "    - {name: p%d, cidrs: [192.168.%d.0/24], routesBack: [%s]}\n", i, i, []string{"10.0.0.0/8", "0.0.0.0/0"}[i%2])
	}
	b.WriteString("nodes:\n")
	for i := range s.pools {
		fmt.Fprintf(&b, "  - {name: n%d, count: %d, instanceType: m5.large, sourceDestCheck: false, pods: {masquerade: {except: [172.16.%d.0/24]}}}\n", i, s.count, i)
	}
	return b.String() + "pods: " + pods + "\n"
}

var clusters = map[string]string{
	"ENI":    "{addresses: aws-eni, masquerade: false}",
	"tunnel": "{cidrs: [100.64.0.0/10], blockSize: {ipv4: 26}, masquerade: {except: [192.168.0.0/16], ipv4: false}}",
}

// The program under measurement is this one, run again as plumbline.
const asPlumbline = "PLUMBLINE_BENCH_SPEC"

func TestMain(m *testing.M) {
	if path := os.Getenv(asPlumbline); path != "" {
		os.Exit(cli.Main([]string{"check", path, "-o", "json"}, os.Stdin, io.Discard, os.Stderr))
	}
	os.Exit(m.Run())
}

type cost struct {
	cpu       time.Duration
	megabytes float64
}

// measure takes the medians of interleaved runs of a whole check, fixes included.
func measure(b *testing.B, pods string, sizes ...size) []cost {
	const runs = 3
	cpus, peaks := make([][]time.Duration, len(sizes)), make([][]int64, len(sizes))
	for range runs {
		for i, s := range sizes {
			path := filepath.Join(b.TempDir(), "spec.yaml")
			if err := os.WriteFile(path, []byte(s.spec(pods)), 0o600); err != nil {
				b.Fatal(err)
			}
			cmd := exec.CommandContext(b.Context(), "/proc/self/exe")
			cmd.Env = []string{asPlumbline + "=" + path}
			if said, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 {
				b.Fatalf("the check of %+v should find errors: %v\n%s", s, err, said)
			}
			state := cmd.ProcessState
			cpus[i] = append(cpus[i], state.UserTime()+state.SystemTime())
			peaks[i] = append(peaks[i], state.SysUsage().(*syscall.Rusage).Maxrss)
		}
	}
	costs := make([]cost, len(sizes))
	for i := range sizes {
		slices.Sort(cpus[i])
		slices.Sort(peaks[i])
		costs[i] = cost{cpus[i][runs/2], float64(peaks[i][runs/2]) / 1024}
	}
	return costs
}

func BenchmarkScale(b *testing.B) {
	comparisons := []struct {
		what         string
		small, large size
	}{
		{"10 to 100 pools", size{10, 3, 4, 6}, size{100, 3, 4, 6}},
		{"10 to 100 subnets", size{2, 10, 4, 200}, size{2, 100, 4, 200}},
		{"20 to 200 peers", size{2, 3, 20, 6}, size{2, 3, 200, 6}},
		{"300 to 5,000 nodes in 50 pools", size{50, 3, 4, 6}, size{50, 3, 4, 100}},
	}
	fmt.Println("| Cluster | Growth | CPU time | Ratio | Peak memory | Ratio |\n|---|---|---|---|---|---|")
	for _, name := range []string{"ENI", "tunnel"} {
		for _, c := range comparisons {
			costs := measure(b, clusters[name], c.small, c.large)
			small, large := costs[0], costs[1]
			fmt.Printf("| %s | %s | %d to %d ms | %.1f | %.0f to %.0f MB | %.1f |\n", name, c.what,
				small.cpu.Milliseconds(), large.cpu.Milliseconds(), float64(large.cpu)/float64(small.cpu),
				small.megabytes, large.megabytes, large.megabytes/small.megabytes)
		}
	}
}
