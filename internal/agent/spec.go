package agent

import (
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/filestate"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

// A Spec is a description as its files stood at one moment.
type Spec struct {
	Cluster     *cluster.Cluster
	description cluster.Description
	files       filestate.State
}

// ReadSpec reads and merges the files.
func ReadSpec(paths []string) (*Spec, error) {
	s := &Spec{files: filestate.Of(paths...)}
	files, err := readAgainLater(paths)
	if err != nil {
		return nil, err
	}
	if s.description, err = input.Describe(files); err != nil {
		return nil, err
	}
	if s.Cluster, err = cluster.Resolve(s.description); err != nil {
		return nil, err
	}
	return s, nil
}

func readMembers(path string) ([]plan.Member, error) {
	files, err := readAgainLater([]string{path})
	if err != nil {
		return nil, err
	}
	return spec.ReadMembers(files[0].Name, files[0].Data)
}

// readAgainLater refuses what can be read only once, and might block the loop the second time.
func readAgainLater(paths []string) ([]input.File, error) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			return nil, errors.New("the agent reads its files again when they change, which it cannot do with " + path + "\n\tname an ordinary file")
		}
	}
	return input.Read(paths, nil)
}

func (s *Spec) pools() (names []string) {
	for i := range s.Cluster.Nodes {
		names = append(names, s.Cluster.Nodes[i].Name.V)
	}
	return names
}

func (s *Spec) ranges() (all []netip.Prefix) {
	for i := range s.Cluster.Nodes {
		for _, r := range s.Cluster.Nodes[i].Pods.CIDRs.Values() {
			if !slices.Contains(all, r) {
				all = append(all, r)
			}
		}
	}
	return all
}

// routesMembers reports whether a node of the pool needs to know the others.
func routesMembers(pool cluster.Pool) bool { return pool.Pods.Addresses.V == cluster.NodeBlocks }
