//go:build linux

// Package terraform measures how the cost of a check follows the size of a Terraform plan.
package terraform

import (
	"bufio"
	"fmt"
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

// A block is a resource with a count. In its values, # stands for the index and @ for a /28 of its own.
type block struct {
	kind            string
	count           int
	values, unknown string
	references      map[string]string
}

// A shape is a plan with a cluster in a VPC of that many subnets, each with its table, route and association.
type shape struct{ subnets, others int }

func (s shape) resources() int { return 4 + 4*s.subnets + s.others }

func (s shape) blocks() []block {
	const tags = `"tags":{"Team":"platform","Stage":"production"}`
	policy := `"policy":"` + strings.Repeat(`{\"Effect\":\"Allow\",\"Action\":\"s3:GetObject\"},`, 10) + `"`
	const inVPC, each = `"aws_vpc.x[0].id","aws_vpc.x[0]","aws_vpc.x"`, `.x","count.index"`
	const firstSubnet = `"aws_subnet.x[0].id","aws_subnet.x[0]","aws_subnet.x"`
	return []block{
		{"aws_vpc", 1, `"cidr_block":"10.0.0.0/8"`, `"id":true`, nil},
		{"aws_nat_gateway", 1, tags, `"id":true`, nil},
		{"aws_eks_cluster", 1, `"name":"shop"`, `"id":true`, nil},
		{"aws_eks_node_group", 1, `"cluster_name":"shop"`, `"subnet_ids":true`, map[string]string{"subnet_ids": firstSubnet}},
		{"aws_subnet", s.subnets, `"cidr_block":"@",` + tags, `"id":true,"vpc_id":true`, map[string]string{"vpc_id": inVPC}},
		{"aws_route_table", s.subnets, tags, `"id":true,"route":true,"vpc_id":true`, map[string]string{"vpc_id": inVPC}},
		{
			"aws_route", s.subnets, `"destination_cidr_block":"0.0.0.0/0","gateway_id":null`, `"route_table_id":true,"nat_gateway_id":true`,
			map[string]string{"route_table_id": `"aws_route_table` + each, "nat_gateway_id": `"aws_nat_gateway.x"`},
		},
		{
			"aws_route_table_association", s.subnets, `"gateway_id":null`, `"route_table_id":true,"subnet_id":true`,
			map[string]string{"route_table_id": `"aws_route_table` + each, "subnet_id": `"aws_subnet` + each},
		},
		{"aws_iam_policy", s.others, `"name":"policy-#",` + policy + "," + tags, `"id":true,"arn":true`, nil},
	}
}

// write streams the plan, since a child's peak memory starts from its parent's.
func (s shape) write(b *testing.B) (path string, megabytes float64) {
	path = filepath.Join(b.TempDir(), "plan.json")
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	w := bufio.NewWriter(file)
	instances := func(body func(values, unknown string) string) {
		comma := ""
		for _, r := range s.blocks() {
			for i := range r.count {
				values := strings.ReplaceAll(strings.ReplaceAll(r.values, "#", fmt.Sprint(i)), "@", fmt.Sprintf("10.%d.%d.%d/28", i>>12, i>>4&255, i&15<<4))
				fmt.Fprintf(w, `%s{"address":"module.m.%s.x[%d]","mode":"managed","type":%[2]q,"name":"x","index":%[3]d,"provider_name":"registry.terraform.io/hashicorp/aws",%s}`,
					comma, r.kind, i, body(values, r.unknown))
				comma = ","
			}
		}
	}
	fmt.Fprint(w, `{"format_version":"1.2","planned_values":{"root_module":{"child_modules":[{"address":"module.m","resources":[`)
	instances(func(values, _ string) string { return `"values":{` + values + `},"sensitive_values":{}` })
	fmt.Fprint(w, `]}]}},"resource_changes":[`)
	instances(func(values, unknown string) string {
		return `"change":{"actions":["create"],"before":null,"after":{` + values + `},"after_unknown":{` + unknown + `},"after_sensitive":{}}`
	})
	var declared []string
	for _, r := range s.blocks() {
		var expressions []string
		for key, references := range r.references {
			expressions = append(expressions, fmt.Sprintf(`%q:{"references":[%s]}`, key, references))
		}
		declared = append(declared, fmt.Sprintf(`{"address":"%s.x","expressions":{%s}}`, r.kind, strings.Join(expressions, ",")))
	}
	fmt.Fprintf(w, `],"configuration":{"root_module":{"module_calls":{"m":{"module":{"resources":[%s]}}}}}}`, strings.Join(declared, ","))
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	info, err := file.Stat()
	if err != nil {
		b.Fatal(err)
	}
	return path, float64(info.Size()) / (1 << 20)
}

// The program under measurement is this one, run again as plumbline.
const asPlumbline = "PLUMBLINE_BENCH_PLAN"

func TestMain(m *testing.M) {
	if path := os.Getenv(asPlumbline); path != "" {
		os.Exit(cli.Main([]string{"check", path}, os.Stdin, os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

type cost struct {
	cpu        time.Duration
	file, peak float64 // megabytes
}

// measure takes the medians of interleaved runs.
func measure(b *testing.B, shapes ...shape) []cost {
	const runs = 3
	costs, paths := make([]cost, len(shapes)), make([]string, len(shapes))
	cpus, peaks := make([][]time.Duration, len(shapes)), make([][]int64, len(shapes))
	for i, s := range shapes {
		paths[i], costs[i].file = s.write(b)
	}
	for range runs {
		for i, path := range paths {
			cmd := exec.CommandContext(b.Context(), "/proc/self/exe")
			cmd.Env = []string{asPlumbline + "=" + path}
			// Only a reader that followed subnet, association, table and route knows of the NAT.
			if said, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(said), "delivered  nat-gateway") {
				b.Fatalf("the check of %+v: %v\n%s", shapes[i], err, said)
			}
			state := cmd.ProcessState
			cpus[i] = append(cpus[i], state.UserTime()+state.SystemTime())
			peaks[i] = append(peaks[i], state.SysUsage().(*syscall.Rusage).Maxrss)
		}
	}
	for i := range shapes {
		slices.Sort(cpus[i])
		slices.Sort(peaks[i])
		costs[i].cpu, costs[i].peak = cpus[i][runs/2], float64(peaks[i][runs/2])/1024
	}
	return costs
}

func BenchmarkTerraform(b *testing.B) {
	fmt.Println("| Plan | Resources | Size | CPU time | Ratio (at most 15) | Peak memory (at most 1024 MB) | Ratio (at most 15) |\n|---|---|---|---|---|---|---|")
	for _, c := range []struct {
		what         string
		small, large shape
	}{
		{"mostly other resources", shape{20, 6400}, shape{200, 64000}},
		{"all subnets, tables and routes", shape{4500, 0}, shape{45000, 0}},
	} {
		costs := measure(b, c.small, c.large)
		small, large := costs[0], costs[1]
		fmt.Printf("| %s | %d to %d | %.0f to %.0f MB | %d to %d ms | %.1f | %.0f to %.0f MB | %.1f |\n", c.what, c.small.resources(), c.large.resources(),
			small.file, large.file, small.cpu.Milliseconds(), large.cpu.Milliseconds(), float64(large.cpu)/float64(small.cpu), small.peak, large.peak, large.peak/small.peak)
	}
}
