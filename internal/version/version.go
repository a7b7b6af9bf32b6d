// Package version holds the version that both binaries report.
package version

// version is replaced at release by
//
//	-ldflags "-X github.com/plumbline-cni/plumbline/internal/version.version=1.2.3"
var version = "0.1.0"

// String returns a semantic version, such as 0.1.0.
func String() string { return version }
