package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/kubelet"
)

const kubeadmConfig = "/var/lib/kubelet/config.yaml"

// Told reads the DNS addresses and the node IP that the kubelet has, each with its source: by the command
// line of the one that runs in this network namespace, or else by the files that start it. It is nil without a kubelet.
func Told(dirs Dirs) (told *discover.Settings, err error) {
	h, _, err := dirs.handOver()
	if err != nil {
		return nil, err
	}
	var flag func(name string) (value, source string)
	var root, config, dropIns string
	switch process, line := runningKubelet(); {
	case process != "":
		flag = func(name string) (string, string) {
			value, _ := kubelet.Flag(line, name)
			return value, name + " of the running kubelet"
		}
		if !sameFile(process+"/root", "/") {
			root = process + "/root" // it runs in a container
		}
	case h == nil:
		return nil, nil
	default:
		text, _ := os.ReadFile(h.environment.path) // handOver has just read it
		h.theirs, flag, dropIns = kubelet.Environment(text), h.flag, h.dir
		if h.installed && exists(kubeadmConfig) {
			config = kubeadmConfig
		}
		if len(text) == 0 && config == "" && !exists(dropIns) {
			return nil, nil
		}
	}
	told = &discover.Settings{}
	if told.NodeIP, err = discover.ParseAddresses(flag("--node-ip")); err != nil {
		return nil, err
	}
	if told.ClusterDNS, err = discover.ParseAddresses(flag("--cluster-dns")); err != nil || told.ClusterDNS.Known() {
		return told, err
	}
	givenConfig, _ := flag("--config")
	givenDir, _ := flag("--config-dir")
	return told, readClusterDNS(told, root, cmp.Or(givenConfig, config), cmp.Or(givenDir, dropIns))
}

// readClusterDNS goes through the kubelet's files in its own order, in which the last one wins.
func readClusterDNS(told *discover.Settings, root, config, dropIns string) error {
	var paths []string
	if config != "" {
		paths = append(paths, root+config)
	}
	if dropIns != "" {
		err := filepath.WalkDir(root+dropIns+"/", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
				paths = append(paths, path)
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		addresses, err := kubelet.ClusterDNS(data)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if addresses != nil {
			if told.ClusterDNS, err = discover.ParseAddresses(strings.Join(addresses, ","), path); err != nil {
				return err
			}
		}
	}
	return nil
}

// runningKubelet returns its directory in /proc, and its arguments.
func runningKubelet() (process, line string) {
	names, _ := filepath.Glob("/proc/[0-9]*/comm") // the pattern is well formed
	for _, path := range names {
		process = filepath.Dir(path)
		if name, _ := os.ReadFile(path); string(name) == "kubelet\n" && sameFile(process+"/ns/net", "/proc/thread-self/ns/net") {
			if args, _ := os.ReadFile(process + "/cmdline"); len(args) > 0 { // or it has just ended
				return process, strings.ReplaceAll(string(args), "\x00", " ")
			}
		}
	}
	return "", ""
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
