// Command enilimits turns the answer of EC2's DescribeInstanceTypes into the table of ENI limits.
// It reads standard input and contacts nothing:
//
//	aws ec2 describe-instance-types --output json | go run ./tools/enilimits internal/cluster/eni-limits.tsv
//
// No region offers every type, so the table's other rows stay, and so does their credit.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

const credit = "# Refreshed from EC2 DescribeInstanceTypes by tools/enilimits."

type instanceType struct {
	InstanceType string
	Hypervisor   string
	VCpuInfo     struct{ DefaultVCpus int }
	NetworkInfo  struct {
		MaximumNetworkInterfaces  int
		DefaultNetworkCardIndex   int
		NetworkCards              []struct{ NetworkCardIndex, MaximumNetworkInterfaces int }
		Ipv4AddressesPerInterface int
		Ipv6AddressesPerInterface int
	}
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: aws ec2 describe-instance-types --output json | enilimits TABLE")
		os.Exit(2)
	}
	if err := refresh(os.Args[1], os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, "enilimits:", err)
		os.Exit(1)
	}
}

// refresh lays the answers over the table at path, which it leaves alone if they are bad.
func refresh(path string, answers io.Reader) error {
	table, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	types, err := decode(answers)
	if err != nil {
		return err
	}
	var lines []string
	rows := map[string]string{}
	for line := range strings.Lines(string(table)) {
		line = strings.TrimSpace(line)
		if name, _, isRow := strings.Cut(line, "\t"); strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		} else if isRow {
			rows[name] = line
		}
	}
	if !slices.Contains(lines, credit) {
		lines = slices.Insert(lines, max(len(lines)-1, 0), credit) // the last comment names the columns
	}
	for _, t := range types {
		if rows[t.InstanceType], err = t.row(); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		lines = append(lines, rows[name])
	}
	return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}

// decode reads one answer or several, such as one for each region.
func decode(answers io.Reader) ([]instanceType, error) {
	var types []instanceType
	for decoder := json.NewDecoder(answers); ; {
		var answer struct{ InstanceTypes []instanceType }
		switch err := decoder.Decode(&answer); {
		case errors.Is(err, io.EOF) && len(types) == 0:
			return nil, errors.New("standard input has no InstanceTypes")
		case errors.Is(err, io.EOF):
			return types, nil
		case err != nil:
			return nil, fmt.Errorf("read standard input as JSON: %w", err)
		}
		types = append(types, answer.InstanceTypes...)
	}
}

func (t instanceType) row() (string, error) {
	n := t.NetworkInfo
	enis := n.MaximumNetworkInterfaces
	// Pods get ENIs only on the default card.
	for _, card := range n.NetworkCards {
		if card.NetworkCardIndex == n.DefaultNetworkCardIndex {
			enis = card.MaximumNetworkInterfaces
		}
	}
	if t.InstanceType == "" || enis < 1 || n.Ipv4AddressesPerInterface < 1 {
		return "", fmt.Errorf("instance type %q has no name or no network limits: pass the whole answer, without --query", t.InstanceType)
	}
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%s\t%d", t.InstanceType, enis, n.Ipv4AddressesPerInterface, n.Ipv6AddressesPerInterface,
		cmp.Or(t.Hypervisor, "metal"), t.VCpuInfo.DefaultVCpus), nil
}
