//go:build e2e && linux

package release

import (
	"debug/elf"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// Only this machine's platform is built: any other would miss the build cache, and take minutes.
const (
	platform = "linux/" + runtime.GOARCH
	stamped  = "7.8.9-rc.1"
	unpacked = "plumbline_" + stamped + "_linux_" + runtime.GOARCH
	archive  = unpacked + ".tar.gz"
	deb      = "plumbline_" + stamped + "_" + runtime.GOARCH + ".deb"
)

func TestARelease(t *testing.T) {
	s := newShell(t)
	// The files as they stand, committed or not, become a repository of their own.
	s.run(`git init -q --bare origin.git
		export GIT_DIR=$PWD/origin.git GIT_WORK_TREE=$1
		git add -A && git -c user.name=test -c user.email=test@example.com commit -qm Test`, checkout(t))
	origin := "file://" + s.path("origin.git")
	want := version.Build{Version: stamped, Commit: s.run("git -C origin.git rev-parse HEAD"), Go: runtime.Version(), Platform: platform}

	const release = `git clone -q "$1" clone && make -C clone dist VERSION="v$2" PLATFORMS="$3" DIST=dist && mv clone/dist . && rm -rf clone`
	s.run(release, origin, stamped, platform)
	s.expect(deb+": OK\n"+archive+": OK", "cd dist && sha256sum -c SHA256SUMS")

	t.Run("is the same when made again elsewhere", func(t *testing.T) {
		t.Parallel()
		again := newShell(t)
		again.run("umask 077 && export TZ=XYZ-9 && "+release, origin, stamped, platform)
		again.run(`diff dist/SHA256SUMS "$1"`, s.path("dist/SHA256SUMS"))
	})
	t.Run("from the archive", func(t *testing.T) {
		t.Parallel()
		fromArchive(newShell(t), s.path("dist", archive), want)
	})
	t.Run("from the Debian package", func(t *testing.T) {
		t.Parallel()
		fromPackage(newShell(t), s.path("dist", deb), want)
	})
	t.Run("by go install", func(t *testing.T) {
		t.Parallel()
		user := newShell(t)
		// The flags are the Makefile's, for its cache, but with go's own default for recording the commit.
		user.run(`git clone -q "$1" clone
			CGO_ENABLED=0 GOBIN=$PWD/bin go install -C clone -trimpath -buildvcs=auto ./cmd/...
			rm -rf clone`, origin)
		unstamped := want
		unstamped.Version = version.String()
		use(user, user.path("bin"), unstamped)
	})
}

func fromArchive(s shell, path string, want version.Build) {
	s.run(`tar -xzf "$1" && mv "$2" opt && mkdir bin && ln -s ../opt/plumbline bin/`, path, unpacked)
	s.run("cd opt && ls LICENSE README.md docs/install.md deploy/nomad/plumbline-agent.policy.hcl")
	s.expect("appVersion: "+stamped, "grep ^appVersion opt/deploy/helm/plumbline/Chart.yaml")
	s.expect("/usr/local/bin/plumbline", unitsProgram, "opt/deploy/nomad/plumbline-agent.service")
	carriesLicences(s, "opt", "opt/THIRD-PARTY-LICENSES")
	// Only a link to the command is on the PATH, so the plugin must be found through it.
	use(s, s.path("bin"), want)
}

const unitsProgram = `sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' "$1"`

func fromPackage(s shell, path string, want version.Build) {
	// This machine's settings for dpkg may hold hooks, or leave files out.
	if err := namespace.Cover("/etc/dpkg"); err != nil {
		s.t.Fatal(err)
	}
	const dpkg = `dpkg --root="$PWD/root" --log=/dev/null `
	s.run(`mkdir -p root/var/lib/dpkg/info root/var/lib/dpkg/updates && touch root/var/lib/dpkg/status && `+dpkg+`--install "$1"`, path)
	s.expect("", dpkg+"--verify plumbline")
	s.expect("7.8.9~rc.1", `dpkg-deb --field "$1" Version`, path)

	// With no script to run, and no file where systemd, sysctl, udev or a runtime would act on it, it starts and sets nothing.
	s.expect("./\n./control\n./md5sums", `dpkg-deb --ctrl-tarfile "$1" | tar -t`, path)
	s.expect("usr/bin/plumbline\nusr/bin/plumbline-cni\nusr/lib/systemd/system-preset/50-plumbline.preset\nusr/lib/systemd/system/plumbline-agent.service",
		`cd root && find * ! -type d ! -path 'var/lib/dpkg/*' ! -path 'usr/share/doc/plumbline/*' ! -path 'usr/share/plumbline/*' | sort`)
	s.expect("/usr/bin/plumbline", unitsProgram, "root/usr/lib/systemd/system/plumbline-agent.service")
	carriesLicences(s, "root/usr/bin", "root/usr/share/doc/plumbline/copyright")
	use(s, s.path("root/usr/bin"), want)

	s.run(dpkg + "--remove plumbline")
	s.expect("", `find root ! -type d ! -path 'root/var/lib/dpkg/*'`)
}

// carriesLicences holds a file of licences against the modules that the programs say they contain.
func carriesLicences(s shell, bin, file string) {
	text := s.run(`cat "$1"`, file)
	modules := s.run(`go version -m "$1/plumbline" "$1/plumbline-cni" | awk '$1 == "dep" { print $2 "@" $3 }'`, bin)
	for _, module := range append(strings.Split(modules, "\n"), runtime.Version()) {
		if !strings.Contains(text, "\n======== "+module+": ") {
			s.t.Errorf("%s has no licence for %q", file, module)
		}
	}
	for _, part := range []string{"Mozilla Public License, version 2.0", ": NOTICE\n", ": third_party/forked/golang/LICENSE\n"} {
		if !strings.Contains(text, part) {
			s.t.Errorf("%s lacks %q", file, part)
		}
	}
}

// use does what a new user does, from another directory, with only bin added to the system's PATH.
func use(s shell, bin string, want version.Build) {
	t := s.t
	s.dir, s.env = t.TempDir(), append(s.env, "PATH="+bin+":/usr/bin:/bin")

	var build version.Build
	decode(t, s.run("plumbline version -o json"), &build)
	if build != want {
		t.Errorf("the build is %+v, want %+v", build, want)
	}
	s.expect("plumbline version "+want.Version+"\ncommit    "+want.Commit+"\ngo        "+want.Go+"\nplatform  "+platform, "plumbline version")

	// It exits 0 only if all flows that ran agree.
	type flow struct{ Observed *struct{} }
	var result struct{ Flows []flow }
	decode(t, s.run("plumbline init >cluster.yaml && plumbline lab cluster.yaml -o json"), &result)
	if !slices.ContainsFunc(result.Flows, func(f flow) bool { return f.Observed != nil }) {
		t.Errorf("the lab ran none of %d flows", len(result.Flows))
	}

	sandbox.Wire(s.host, "eth0", sandbox.NewHost(t, "router"), "eth0")
	s.host.Address("eth0", "10.0.1.10/24")
	s.host.Route("0.0.0.0/0", "10.0.1.1")
	s.run(`plumbline init --orchestrator nomad >nomad.yaml
		plumbline node up nomad.yaml --state-dir state --run-dir run --cni-conf-dir conf --cni-bin-dir cni`)
	s.expect("plumbline-cni v"+want.Version, "cni/plumbline-cni")

	for _, program := range []string{bin + "/plumbline", s.path("cni/plumbline-cni")} {
		file, err := elf.Open(program)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
			t.Errorf("%s is not static", program)
		}
	}
}

func decode(t *testing.T, text string, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
}
