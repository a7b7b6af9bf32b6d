// Package version tells which build of Plumbline this is.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"
)

// source is the version of a build that neither a stamp nor a tag names. tools/stamp.sh reads this line.
const source = "0.1.0"

// The stamp, which the linker sets with the flags from tools/stamp.sh.
var version, commit, modified string

// A Build says what a program was made from, and for what.
type Build struct {
	Version string `json:"version"`
	Commit  string `json:"commit,omitempty"`
	// Modified is set if the files differed from the commit's.
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// String returns a semantic version, such as 0.1.0. It never has a "+", so it serves as an image's tag.
func String() string { return Current().Version }

// Current describes the running program.
func Current() Build {
	var recorded Build
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = recordedBy(info)
	}
	return Build{
		Version: cmp.Or(version, recorded.Version, source),
		Commit:  cmp.Or(commit, recorded.Commit), Modified: modified == "true" || recorded.Modified,
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// recordedBy returns what the go command noted of the source, which is all that go install leaves.
func recordedBy(info *debug.BuildInfo) Build {
	var b Build
	// Between tags it makes a version up, as v0.0.0-20260102150405-0123456789ab. That one
	// names a commit, but no image, and Nomad's constraints would take it for a pre-release.
	name, dirty := strings.CutSuffix(info.Main.Version, "+dirty")
	if parts := strings.Split(name, "-"); len(parts) > 2 {
		b.Commit = parts[len(parts)-1]
	} else if tag, ok := strings.CutPrefix(name, "v"); ok && !dirty {
		b.Version = tag
	}
	for _, s := range info.Settings {
		switch s.Key {
		case "vcs.revision":
			b.Commit = s.Value
		case "vcs.modified":
			b.Modified = s.Value == "true"
		}
	}
	return b
}
