//go:build linux

package faults_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"golang.org/x/tools/txtar"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

var freezeAs = flag.String("freeze", "", "write the node's files to this new archive, such as testdata/format-2.txtar")

// linkArrow parts a symbolic link's name from its target, in an archive.
const linkArrow = " -> "

// A tenant is a node with one pod on each kind of network, the same in every run.
type tenant struct {
	*node
	pods []*pod
	// local pairs each placeholder of an archive with what it stands for in this run.
	local []string
}

func newTenant(t *testing.T) *tenant {
	n := &tenant{node: newNode(t)}
	n.describe("mtu: 1400, masquerade: {except: [192.168.0.0/16], always: [192.168.7.0/24]}")
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	must(t, err)
	n.local = []string{"$NODE", n.dir, "$BOOT", strings.TrimSpace(string(boot)), "$MOUNTS", n.inode("/proc/thread-self/ns/mnt")}
	for i, network := range []*sandbox.Runtime{n.managed(), n.standalone(88, "bridge"), n.dropIn()} {
		p := n.pod(network)
		p.conf.ContainerID = fmt.Sprint("container-", i)
		p.conf.Args = [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", "shop"}, {"K8S_POD_NAME", fmt.Sprint("web-", i)}}
		must(t, p.add())
		n.pods = append(n.pods, p)
		n.local = append(n.local, fmt.Sprint("$PATH", i), p.conf.NetNS, fmt.Sprint("$INODE", i), n.inode(p.conf.NetNS))
	}
	return n
}

func (n *tenant) inode(path string) string {
	var info unix.Stat_t
	must(n.t, unix.Stat(path, &info))
	return fmt.Sprint(info.Ino)
}

// stored visits all that the node keeps, but for the programs.
func (n *tenant) stored(visit func(name string, entry fs.DirEntry)) {
	n.walk(func(name string, entry fs.DirEntry) {
		if !entry.IsDir() && (!strings.HasPrefix(name, "bin/") || strings.HasSuffix(name, ".json")) {
			visit(name, entry)
		}
	})
}

func (n *tenant) freeze(path string) {
	back := slices.Clone(n.local)
	slices.Reverse(back)
	portable := strings.NewReplacer(back...)
	archive := &txtar.Archive{Comment: []byte("A node's files, as a release wrote them. Never change them: see docs/state.md.\n")}
	n.stored(func(name string, entry fs.DirEntry) {
		file := txtar.File{Name: name}
		if entry.Type().IsRegular() {
			// The archive's own line break is apart from any that the file ends with.
			file.Data = []byte(portable.Replace(n.read(name)) + "\n")
		} else {
			target, err := os.Readlink(n.path(name))
			must(n.t, err)
			file.Name += linkArrow + target
		}
		archive.Files = append(archive.Files, file)
	})
	if _, err := os.Stat(path); err == nil {
		n.t.Fatalf("%s exists, and a frozen node never changes", path)
	}
	sandbox.WriteFile(n.t, path, string(txtar.Format(archive)))
}

// thaw puts the archive's files in the place of the node's.
func (n *tenant) thaw(path string) {
	archive, err := txtar.ParseFile(path)
	must(n.t, err)
	n.stored(func(name string, _ fs.DirEntry) { must(n.t, os.Remove(n.path(name))) })
	for _, file := range archive.Files {
		if name, target, isLink := strings.Cut(file.Name, linkArrow); isLink {
			must(n.t, os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
			must(n.t, os.Symlink(target, n.path(name)))
		} else {
			n.write(name, strings.NewReplacer(n.local...).Replace(strings.TrimSuffix(string(file.Data), "\n")))
		}
	}
}

// kernelHoldings leaves out the files, which a later release may lay out in another way.
func (n *tenant) kernelHoldings() []string {
	return slices.DeleteFunc(n.holdings(), func(line string) bool { return strings.HasPrefix(line, "file ") })
}

func (n *tenant) status() string {
	var status struct{ Networks, Pods json.RawMessage }
	must(n.t, json.Unmarshal([]byte(n.Run(n.plumbline("node", "status", "-o", "json").Args...)), &status))
	return string(status.Networks) + string(status.Pods)
}

// The pods run on, while their node's files are swapped for those that an earlier release wrote for the same pods.
func TestTheFilesOfEveryReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	if *freezeAs != "" {
		newTenant(t).freeze(*freezeAs)
	}
	paths, _ := filepath.Glob("testdata/format-*.txtar")
	if len(paths) == 0 {
		t.Fatal("there is no frozen node")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			n := newTenant(t)
			kernel, status := n.kernelHoldings(), n.status()
			n.thaw(path)
			n.FlushRuleset()
			// Only the files can bring the other two pods' rules back.
			must(t, n.pods[0].check())
			must(t, n.serving(n.pods...))
			if got := n.kernelHoldings(); !slices.Equal(got, kernel) {
				t.Errorf("the kernel had\n%q\nand has\n%q", kernel, got)
			}
			if got := n.status(); got != status || !strings.Contains(got, "web-1") {
				t.Errorf("the status was\n%s\nand is\n%s", status, got)
			}
			n.wantKept(n.pods[1])
			must(t, n.serving(n.start(n.runtime()), n.start(n.nomadBridge())))

			n.managed() // from the frozen spec and members
			for _, p := range n.pods {
				must(t, n.serving(p))
				must(t, p.del())
				if n.serving(p) == nil || strings.Contains(n.status(), p.conf.ContainerID) {
					t.Errorf("%s outlives its DEL", p.conf.ContainerID)
				}
			}
		})
	}
}
