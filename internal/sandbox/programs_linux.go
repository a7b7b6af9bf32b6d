package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// ReferenceVersion is the release of the reference plugins that we test and measure against.
const ReferenceVersion = "v1.10.0"

const (
	ourModule       = "github.com/plumbline-cni/plumbline"
	referenceModule = "github.com/containernetworking/plugins"
)

var referencePackages = []string{
	"./plugins/main/loopback", "./plugins/main/bridge", "./plugins/main/ptp", "./plugins/main/macvlan",
	"./plugins/ipam/host-local", "./plugins/ipam/static",
	"./plugins/meta/firewall", "./plugins/meta/portmap", "./plugins/meta/bandwidth", "./plugins/meta/tuning",
}

// Programs names executables that are built before the sandbox closes.
type Programs string

// The programs on offer.
const (
	OurCommand Programs = "plumbline"
	OurPlugin  Programs = "plumbline-cni"
	// ReferencePlugins are those in referencePackages.
	ReferencePlugins Programs = "reference"
)

// provide puts the programs in dir. A failed build is kept for [Programs.Path]
// to report, so that it fails only the tests that need the program.
func (p Programs) provide(ctx context.Context, dir string) error {
	target := filepath.Join(dir, string(p))
	var err error
	if p == ReferencePlugins {
		err = linkReference(ctx, target)
	} else {
		_, err = goTool(ctx, "", "build", "-o", target, "-buildvcs=false", "-ldflags=-s -w", ourModule+"/cmd/"+string(p))
	}
	if err != nil {
		return os.WriteFile(target+".failed", []byte(err.Error()), 0o600)
	}
	return nil
}

// Path returns the executable, or for [ReferencePlugins] their directory.
func (p Programs) Path() (string, error) {
	watchSources()
	path := filepath.Join(os.Getenv(dirVariable), string(p))
	if output, err := os.ReadFile(path + ".failed"); err == nil {
		return "", fmt.Errorf("build %s: %s", p, output)
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("TestMain did not ask the sandbox for %s: %w", p, err)
	}
	return path, nil
}

// watchSources reads the source directories. The go command caches a test's
// result by what the test read, and cannot see what went into a built program.
var watchSources = sync.OnceFunc(func() {
	root, _ := os.Getwd()
	for ; root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err != nil {
			continue
		}
		for _, dir := range []string{"cmd", "internal"} {
			_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
		}
		return
	}
})

func linkReference(ctx context.Context, link string) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Dir(link)
	}
	dir := filepath.Join(cache, "plumbline", fmt.Sprintf("reference-%s-%d", ReferenceVersion, len(referencePackages)))
	if _, err := os.Stat(dir); err != nil {
		if err := buildReference(ctx, dir); err != nil {
			return err
		}
	}
	return os.Symlink(dir, link)
}

// buildReference builds inside the plugins' own module, which keeps them out of our go.mod.
func buildReference(ctx context.Context, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(dir), "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	output, err := goTool(ctx, staging, "mod", "download", "-json", referenceModule+"@"+ReferenceVersion)
	if err != nil {
		return err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(output, &module); err != nil {
		return fmt.Errorf("find %s: %w", referenceModule, err)
	}
	_, err = goTool(ctx, module.Dir, append([]string{"build", "-mod=readonly", "-ldflags=-s -w", "-o", staging + "/"}, referencePackages...)...)
	if err != nil {
		return err
	}
	if err := os.Rename(staging, dir); err != nil && !os.IsExist(err) { // another package's tests may be first
		return err
	}
	return nil
}

func goTool(ctx context.Context, dir string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	result, err := capture(cmd)
	if err != nil {
		return nil, err
	}
	if result.Code != 0 {
		return nil, fmt.Errorf("%s: %s%s", cmd, result.Stdout, result.Stderr)
	}
	return []byte(result.Stdout), nil
}
