//go:build e2e && linux

package kubernetes_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
	"github.com/plumbline-cni/plumbline/internal/version"
)

// busyboxImage is both the pause container and the workload.
const busyboxImage = "localhost/busybox:1"

func buildBusybox(t *testing.T) string {
	t.Helper()
	path, err := exec.LookPath("busybox")
	must(t, err)
	return buildImage(t, busyboxImage, object{"Cmd": []string{"/bin/busybox", "sleep", "2147483647"}}, map[string]string{"bin/busybox": path})
}

// buildAgentImage follows the last stage of deploy/Dockerfile, with the programs that the sandbox built.
func buildAgentImage(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../../deploy/Dockerfile")
	must(t, err)
	_, stage, _ := strings.Cut(string(text), "\nFROM scratch\n")
	var entrypoint []string
	files := map[string]string{}
	for line := range strings.Lines(stage) {
		switch words := strings.Fields(line); words[0] {
		case "COPY":
			for _, source := range words[2 : len(words)-1] {
				if !strings.HasPrefix(source, "/src/bin/") {
					continue // the build image's own, and nothing here has a public certificate
				}
				name := filepath.Base(source)
				files[filepath.Join(words[len(words)-1], name)[1:]] = filepath.Join(sandbox.PluginDir(t), name)
			}
		case "ENTRYPOINT":
			must(t, json.Unmarshal([]byte(line[len(words[0]):]), &entrypoint))
		default:
			t.Fatalf("this test cannot follow the Dockerfile's %s", line)
		}
	}
	return buildImage(t, "localhost/plumbline:"+version.String(), object{"Entrypoint": entrypoint}, files)
}

// buildImage writes an archive for `ctr images import`. files maps paths in the image to those of programs here.
func buildImage(t *testing.T, name string, config object, files map[string]string) string {
	t.Helper()
	contents := map[string][]byte{}
	for path, source := range files {
		data, err := os.ReadFile(source)
		must(t, err)
		contents[path] = data
	}
	layer := archive(t, contents)
	image := archive(t, map[string][]byte{
		"layer.tar": layer,
		"config.json": []byte(encode(object{
			"architecture": runtime.GOARCH, "os": "linux", "config": config,
			"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
		})),
		"manifest.json": fmt.Appendf(nil, "[%s]", encode(object{"Config": "config.json", "RepoTags": []string{name}, "Layers": []string{"layer.tar"}})),
	})
	path := filepath.Join(t.TempDir(), "image.tar")
	must(t, os.WriteFile(path, image, 0o644))
	return path
}

func archive(t *testing.T, files map[string][]byte) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for name, data := range files {
		must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}))
		_, err := w.Write(data)
		must(t, err)
	}
	must(t, w.Close())
	return b.Bytes()
}
