package probe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/google/renameio/v2"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cnicall"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/kernel/filelock"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
)

const (
	// namePrefix starts the container ID of a probe's pod.
	namePrefix = "plumbline-probe-"
	// callLimit bounds one ADD or DEL, and turnLimit the wait for another probe.
	callLimit, turnLimit = time.Minute, time.Minute
	// recordVersion rises when an older program would misread a record.
	recordVersion = 1
)

// A record is all that it takes to delete a pod. It is on disk from before the pod exists until after it is gone.
type record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Netns   string `json:"netns"`
	// List is the network as it was, since its file may change.
	List    storedList            `json:"list"`
	BinDirs []string              `json:"binDirs"`
	Args    [][2]string           `json:"args"`
	Ports   []cnicall.PortMapping `json:"ports,omitempty"`
}

type storedList struct {
	CNIVersion string            `json:"cniVersion"`
	Name       string            `json:"name"`
	Plugins    []json.RawMessage `json:"plugins"`
}

func (r *record) conf() *libcni.RuntimeConf {
	conf := &libcni.RuntimeConf{ContainerID: r.ID, NetNS: r.Netns, IfName: "eth0", Args: r.Args}
	if len(r.Ports) > 0 {
		conf.CapabilityArgs = map[string]any{"portMappings": r.Ports}
	}
	return conf
}

// A pod is a namespace with no process, in which the probe opens sockets.
type pod struct {
	record
	ns                  *namespace.Net
	addresses, gateways []netip.Addr
}

// A yard is the directory of records, while we hold its lock. So any record that we did not write is a dead probe's.
type yard struct {
	dir, netnsDir string
	lock          *os.File
}

func openYard(ctx context.Context, runDir string) (*yard, error) {
	y := &yard{dir: filepath.Join(runDir, "probe"), netnsDir: "/run/netns"} // where a CNI's daemon can see them
	if runDir != host.DefaultRunDir {
		y.netnsDir = y.dir // a trial in a scratch directory writes nothing outside it
	}
	err := filelock.ErrHeld
	for end := time.Now().Add(turnLimit); errors.Is(err, filelock.ErrHeld); {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if time.Now().After(end) {
			return nil, fmt.Errorf("another probe has held %s.lock for %s\n\twait for it to end", y.dir, turnLimit)
		}
		y.lock, err = filelock.Acquire(y.dir+".lock", time.Second)
	}
	if err != nil {
		return nil, err
	}
	// A record names programs that we would run.
	var stat unix.Stat_t
	if err = os.MkdirAll(y.dir, 0o700); err == nil {
		err = unix.Lstat(y.dir, &stat)
	}
	if err == nil && (int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0) {
		err = fmt.Errorf("another user could write to %s\n\tremove it, or give another --run-dir", y.dir)
	}
	if err != nil {
		return nil, errors.Join(err, y.lock.Close())
	}
	return y, nil
}

// close leaves no file, unless a pod is still to be deleted.
func (y *yard) close() {
	if len(y.records()) == 0 {
		_ = os.RemoveAll(y.dir) // what stays does no harm
	}
	_, _ = os.Remove(y.lock.Name()), y.lock.Close()
}

func (y *yard) path(id string) string { return filepath.Join(y.dir, id+".json") }

func (y *yard) records() (paths []string) {
	files, _ := os.ReadDir(y.dir) // we have just made it
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), ".json"); ok && strings.HasPrefix(id, namePrefix) {
			paths = append(paths, y.path(id))
		}
	}
	return paths
}

// runtime drops what plugins that succeed write to standard error.
func (y *yard) runtime(r *record) *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir(r.BinDirs, filepath.Join(y.dir, "cache"), &invoke.DefaultExec{RawExec: &invoke.RawExec{}})
}

// newPod records a pod and makes its namespace.
func (y *yard) newPod(n *network, binDirs []string, as PodName, ports ...cnicall.PortMapping) (*pod, error) {
	id := namePrefix + strings.ToLower(rand.Text()[:12])
	if as == (PodName{}) {
		as = PodName{"default", id}
	}
	p := &pod{record: record{
		Version: recordVersion, ID: id, Netns: filepath.Join(y.netnsDir, id), List: storedList{CNIVersion: n.CNIVersion, Name: n.Name}, BinDirs: binDirs, Ports: ports,
		Args: append(cnicall.PodArgs(as.Namespace, as.Name), [2]string{"K8S_POD_INFRA_CONTAINER_ID", id}),
	}}
	for _, plugin := range n.Plugins {
		p.List.Plugins = append(p.List.Plugins, plugin.Bytes)
	}
	data, err := json.Marshal(p.record)
	if err == nil {
		err = renameio.WriteFile(y.path(id), data, 0o600, renameio.WithTempDir(y.dir))
	}
	if err != nil {
		return nil, fmt.Errorf("record the probe's pod: %w", err)
	}
	if p.ns, err = namespace.New(p.Netns); err != nil {
		return nil, errors.Join(err, os.Remove(y.path(id)))
	}
	return p, nil
}

// attach cannot be cancelled: a plugin that is stopped halfway may leave what its DEL does not find.
func (y *yard) attach(p *pod, n *network) error {
	ctx, cancel := context.WithTimeout(context.Background(), callLimit)
	defer cancel()
	result, err := cnicall.Add(ctx, y.runtime(&p.record), n.NetworkConfigList, p.conf())
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer in %s: %w", callLimit, err)
	} else if err != nil {
		return err
	}
	if p.addresses = slices.DeleteFunc(cnicall.Addresses(result), netip.Addr.IsLoopback); len(p.addresses) == 0 {
		return errors.New("the plugins gave it no address")
	}
	for _, ip := range result.IPs {
		if ip == nil {
			continue
		}
		if gateway, ok := netipx.FromStdIP(ip.Gateway); ok && gateway.IsGlobalUnicast() {
			p.gateways = append(p.gateways, gateway)
		}
	}
	return nil
}

// remove deletes the pod and its namespace. If a DEL fails, the record stays for the next probe.
func (y *yard) remove(p *pod) error {
	if err := errors.Join(y.detach(&p.record), p.ns.Close()); err != nil {
		return fmt.Errorf("the probe's pod %s was not wholly deleted, which the next probe tries once more: %w", p.ID, err)
	}
	return os.Remove(y.path(p.ID))
}

// detach sends DEL to every plugin, where a runtime would stop at the first that fails.
func (y *yard) detach(r *record) error {
	data, err := json.Marshal(r.List)
	if err != nil {
		return err
	}
	list, err := libcni.NetworkConfFromBytes(data)
	if err != nil {
		return err
	}
	conf := r.conf()
	var mounted unix.Statfs_t
	if unix.Statfs(r.Netns, &mounted) != nil || mounted.Type != unix.NSFS_MAGIC {
		conf.NetNS = ""
	}
	var first error
	for ; len(list.Plugins) > 0; list.Plugins = list.Plugins[:len(list.Plugins)-1] {
		ctx, cancel := context.WithTimeout(context.Background(), callLimit)
		err := y.runtime(r).DelNetworkList(ctx, list, conf)
		if cancel(); err == nil {
			break
		} else if first == nil {
			first = err
		}
	}
	return first
}

// reclaim deletes the pods of earlier probes. It tries each once, or one that can never be deleted would be reported for ever.
func (y *yard) reclaim() (failures []error) {
	for _, path := range y.records() {
		var r record
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &r)
		}
		if r.Version > recordVersion {
			failures = append(failures, fmt.Errorf("%s is of a pod that a newer Plumbline's probe left: run that probe again", path))
			continue
		}
		if err == nil && filepath.Base(r.Netns)+".json" != filepath.Base(path) {
			err = errors.New("it is damaged")
		}
		if err == nil {
			err = errors.Join(y.detach(&r), removeNamespace(r.Netns))
		}
		if err := errors.Join(err, os.Remove(path)); err != nil {
			failures = append(failures, fmt.Errorf("the pod of an earlier probe, recorded in %s, cannot be deleted: %w", path, err))
		}
	}
	return failures
}

func removeNamespace(path string) error {
	_ = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // if it is still mounted, removing it fails
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
