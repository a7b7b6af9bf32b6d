package version

import (
	"runtime/debug"
	"testing"
)

func TestWhatGoInstallRecords(t *testing.T) {
	const full = "0123456789abcdef0123456789abcdef01234567"
	clone := func(modified string) []debug.BuildSetting {
		return []debug.BuildSetting{{Key: "vcs.revision", Value: full}, {Key: "vcs.modified", Value: modified}}
	}
	for _, c := range []struct {
		module   string
		settings []debug.BuildSetting
		want     Build
	}{
		{"", nil, Build{}},
		{"(devel)", nil, Build{}},
		{"v1.2.3", nil, Build{Version: "1.2.3"}},
		{"v1.2.3-rc.1", nil, Build{Version: "1.2.3-rc.1"}},
		{"v0.0.0-20260102150405-0123456789ab", nil, Build{Commit: "0123456789ab"}},
		{"v1.2.3-rc.1.0.20260102150405-0123456789ab", nil, Build{Commit: "0123456789ab"}},
		{"v1.2.3", clone("false"), Build{Version: "1.2.3", Commit: full}},
		{"v1.2.3+dirty", clone("true"), Build{Commit: full, Modified: true}},
		{"v1.2.4-0.20260102150405-0123456789ab+dirty", clone("true"), Build{Commit: full, Modified: true}},
	} {
		if got := recordedBy(&debug.BuildInfo{Main: debug.Module{Version: c.module}, Settings: c.settings}); got != c.want {
			t.Errorf("%q gives %+v, want %+v", c.module, got, c.want)
		}
	}
}
