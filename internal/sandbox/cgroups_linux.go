package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A hierarchy is a mounted tree of cgroups, and this process's place in it.
type hierarchy struct {
	mount, kind, controllers, own string
}

func hierarchies() ([]hierarchy, error) {
	mounts, errMounts := os.ReadFile("/proc/self/mounts")
	places, errPlaces := os.ReadFile("/proc/self/cgroup")
	if err := errors.Join(errMounts, errPlaces); err != nil {
		return nil, err
	}
	var found []hierarchy
	for line := range strings.Lines(string(mounts)) {
		m := strings.Fields(line)
		for place := range strings.Lines(string(places)) {
			p := strings.SplitN(strings.TrimSpace(place), ":", 3)
			h := hierarchy{mount: m[1], kind: m[2], controllers: p[1], own: p[2]}
			if h.kind == "cgroup2" && h.controllers == "" || h.kind == "cgroup" && strings.Contains(","+m[3]+",", ","+h.controllers+",") {
				found = append(found, h)
			}
		}
	}
	return found, nil
}

// makeCgroups makes a child of the caller's cgroup in each hierarchy, so that
// the caller's limits still hold. After an error it returns those that it made.
func makeCgroups(name string) (dirs []string, err error) {
	mounted, err := hierarchies()
	if err != nil {
		return nil, err
	}
	for _, h := range mounted {
		parent := filepath.Join(h.mount, h.own)
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return dirs, fmt.Errorf("make a cgroup: %w", err)
		}
		dirs = append(dirs, dir)
		if !strings.Contains(h.controllers, "cpuset") {
			continue
		}
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} { // a new one has none, and admits no process
			if err := copyValue(filepath.Join(parent, file), filepath.Join(dir, file)); err != nil {
				return dirs, err
			}
		}
	}
	return dirs, nil
}

func copyValue(from, to string) error {
	value, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, value, 0o644)
}

// delegateControllers moves this process into a leaf where there is only cgroup v2,
// in which a cgroup that holds processes can hand no controller to its children.
func delegateControllers() error {
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	const leaf = "/sys/fs/cgroup/tests"
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	return os.WriteFile(leaf+"/cgroup.procs", []byte("0"), 0o644)
}

// removeCgroups tries for a while, as the kernel empties them some time after their processes end.
func removeCgroups(roots []string) error {
	var dirs []string
	for _, root := range roots {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // what it misses keeps its parent there
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	slices.Reverse(dirs)
	for range 300 {
		if dirs = slices.DeleteFunc(dirs, func(dir string) bool { return os.Remove(dir) == nil }); len(dirs) == 0 {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return fmt.Errorf("cgroups are left behind: %v", dirs)
}
