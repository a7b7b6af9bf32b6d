package input

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// ReadAll is [Read] for commands that take manifests. A folder stands for the YAML and JSON files beneath it.
func ReadAll(paths []string, stdin io.Reader) ([]File, error) {
	each, err := ReadEach(paths, stdin)
	return Join(each...), err
}

// ReadEach is [ReadAll] with each path's files kept apart, for [Join].
func ReadEach(paths []string, stdin io.Reader) ([][]File, error) {
	var problems cluster.Problems
	var flat []string
	found := make([][]string, len(paths))
	for i, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			flat = append(flat, path)
			continue
		}
		found[i] = beneath(path, &problems)
		flat = append(flat, found[i]...)
	}
	files, err := Read(flat, stdin)
	unread, _ := errors.AsType[cluster.Problems](err)
	if err := append(problems, unread...).Err(); err != nil {
		return nil, err
	}
	each := make([][]File, len(paths))
	for i := range paths {
		count := max(len(found[i]), 1)
		each[i], files = files[:count:count], files[count:]
		for j := range found[i] {
			each[i][j].InFolder = true
		}
	}
	return each, nil
}

// Join lists the files in order. One that is named counts only there, and not in its folder too.
func Join(each ...[]File) []File {
	files, seen := slices.Concat(each...), map[string]bool{}
	key := func(f File) string {
		if abs, err := filepath.Abs(f.Name); err == nil {
			return abs
		}
		return f.Name
	}
	for _, f := range files {
		if !f.InFolder {
			seen[key(f)] = true
		}
	}
	return slices.DeleteFunc(files, func(f File) bool {
		again := seen[key(f)]
		seen[key(f)] = true
		return f.InFolder && again
	})
}

// beneath lists a folder's manifests in order of name. It passes over what is hidden, and follows no link to a folder.
func beneath(folder string, problems *cluster.Problems) (paths []string) {
	before := len(*problems)
	// The walk's function returns no error but SkipDir.
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(folder, name)
		switch {
		case err != nil:
			*problems = append(*problems, unreadable(path, err))
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				paths = append(paths, path)
			}
		}
		return nil
	})
	if len(paths) == 0 && len(*problems) == before {
		problems.Addf(cluster.Pos{File: folder}, "name the files to read", "this is a directory, and it holds no .yaml, .yml or .json file")
	}
	return paths
}
