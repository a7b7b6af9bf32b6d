package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/kubelet"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

const (
	// ownEnvironment holds the flags when only a directory is given. The kubelet skips it there.
	ownEnvironment = "kubelet.env"
	kubeadmFlags   = "/var/lib/kubelet/kubeadm-flags.env"
)

// A handOver is the kubelet's share of a node.
type handOver struct {
	dir string
	// environment is the file of flags, and theirs its content without ours.
	environment file
	theirs      kubelet.Environment
	// installed is set if these are the files of this machine's own kubelet.
	installed bool
	found     *discover.Answer
}

// handOver finds the kubelet's files, or else says why there are none. Whoever
// moves the other directories has not asked for a write to /etc.
func (d Dirs) handOver() (h *handOver, whyNot string, err error) {
	h = &handOver{dir: d.Kubelet, installed: d.Kubelet == "", environment: file{path: d.KubeletEnv, mode: 0o644, flag: "--kubelet-env-file"}}
	moved := cmp.Or(d.State, DefaultStateDir) != DefaultStateDir || cmp.Or(d.Run, DefaultRunDir) != DefaultRunDir ||
		cmp.Or(d.CNIBin, DefaultBinDir) != DefaultBinDir || cmp.Or(d.CNIConf, KubernetesConfDir) != KubernetesConfDir
	switch {
	case d.KubeletEnv != "":
	case d.Kubelet != "":
		h.environment.path, h.environment.flag = filepath.Join(d.Kubelet, ownEnvironment), "--kubelet-dir"
	case moved:
		return nil, "other directories were given", nil
	case !exists(filepath.Dir(DefaultKubeletDir)):
		return nil, "this machine has no " + filepath.Dir(DefaultKubeletDir), nil
	case !exists("/etc/default/kubelet") && exists("/etc/sysconfig"):
		h.environment.path = "/etc/sysconfig/kubelet"
	default:
		h.environment.path = "/etc/default/kubelet"
	}
	if info, err := os.Stat(h.environment.path); err == nil {
		h.environment.mode = info.Mode().Perm()
		if h.environment.path, err = filepath.EvalSymlinks(h.environment.path); err != nil {
			return nil, "", fmt.Errorf("read the kubelet's flags: %w", err)
		}
	}
	text, err := os.ReadFile(h.environment.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("read the kubelet's flags: %w\n\tname another place with %s", err, h.environment.flag)
	}
	h.theirs = kubelet.Environment(text).Without()
	theirDir, _ := h.flag("--config-dir")
	h.dir, err = filepath.Abs(cmp.Or(h.dir, theirDir, DefaultKubeletDir))
	return h, "", err
}

// findKubelet returns nil if there is no kubelet to tell.
func (s *survey) findKubelet() (*handOver, error) {
	if s.Kubelet == nil || s.cluster.Orchestrator.V != cluster.Kubernetes {
		return nil, nil
	}
	h, whyNot, err := s.Dirs.handOver()
	// With our dataplane and no flag for the kubelet, nobody expects a word of it.
	expected := s.Kubelet.Any() || slices.ContainsFunc(s.Kubelet.Given.Rows(), func(r discover.Row) bool { return r.Source != "" }) ||
		!s.StandIn && !slices.ContainsFunc(s.cluster.Nodes, func(p cluster.Pool) bool { return p.Pods.Dataplane.V.Profile().Ours })
	if whyNot != "" && expected {
		s.out.note("the kubelet is told nothing, as %s; name its drop-in directory with --kubelet-dir", whyNot)
	}
	return h, err
}

// flag returns what the user's own files give a flag of the kubelet, and which file.
func (h *handOver) flag(name string) (value, source string) {
	if value, ok := h.theirs.Flag(name); ok {
		return value, name + " in " + h.environment.path
	}
	if h.installed {
		text, _ := os.ReadFile(kubeadmFlags) // only kubeadm's nodes have it
		if value, ok := kubelet.Environment(text).Flag(name); ok {
			return value, name + " in " + kubeadmFlags
		}
	}
	return "", ""
}

// overrule puts the flags that the user gave the kubelet itself above all else, as the kubelet will.
func (h *handOver) overrule(given *discover.Settings, out *Outcome) error {
	var theirs discover.Settings
	var err error
	if theirs.NodeIP, err = discover.ParseAddresses(h.flag("--node-ip")); err != nil {
		return err
	}
	if theirs.ClusterDNS, err = discover.ParseAddresses(h.flag("--cluster-dns")); err != nil {
		return err
	}
	text, source := h.flag("--max-pods")
	if n, err := strconv.Atoi(text); err == nil {
		theirs.MaxPods = discover.Found[int]{Value: n, Source: source}
	}
	theirs.Or(*given)
	for i, was := range given.Rows() {
		if now := theirs.Rows()[i]; was.Source != "" && was.Value != now.Value {
			out.warn("%s is %s, not %s (%s), since the kubelet goes by %s", now.Setting, now.Value, was.Value, was.Source, now.Source)
		}
	}
	*given = theirs
	return nil
}

// ask discovers the kubelet's settings. A node can be set up before its cluster
// answers, so only a cluster that the user named has to.
func (h *handOver) ask(ctx context.Context, s *survey) (err error) {
	if h == nil {
		return nil
	}
	q := *s.Kubelet
	named := q.Any()
	if !named && h.installed {
		q.Kubeconfig = ownKubeconfig()
	}
	q.Describe(s.Description, s.cluster, s.pool)
	q.KnownAs(s.self.Addresses)
	if err := h.overrule(&q.Given, s.out); err != nil {
		return err
	}
	h.found, err = discover.Find(ctx, q)
	if err != nil && !named && q.Kubeconfig != "" {
		s.out.warn("the kubelet's kubeconfig is of no use: %v", err)
		q.Kubeconfig = ""
		h.found, err = discover.Find(ctx, q)
	}
	if err != nil {
		return err
	}
	var needed []discover.Setting
	if named {
		needed = append(needed, discover.IPFamily, discover.ClusterDNS)
	}
	if h.found.IPFamily.Known() && !s.pool.NodeIP.V.Unpinned {
		needed = append(needed, discover.NodeIP)
	}
	if err := h.found.Require(discover.NodeWays(needed...)); err != nil {
		s.out.Warnings = append(s.out.Warnings, h.found.Warnings...)
		return err
	}
	if !q.Given.NodeIP.Known() && s.pool.NodeIP.V == (cluster.NodeIP{}) {
		s.pinned = h.found.NodeIP.Value
	}
	if h.found.IPFamily.Known() {
		s.families = discover.FamiliesOf(h.found.NodeIP.Value)
	}
	return nil
}

// files returns what the kubelet is to have. want is nil with another dataplane.
func (h *handOver) files(s *survey, want *plan.Node) ([]file, error) {
	if h == nil {
		return nil, nil
	}
	found, out := h.found, s.out
	if want != nil && want.Network.Addresses.HasBlocks() {
		for _, stack := range want.Network.Stacks {
			if len(stack.Blocks) == 1 && !stack.EgressOnly {
				found.FitBlock(stack.Blocks[0].Prefix)
			}
		}
	}
	dropIn := file{path: filepath.Join(h.dir, kubelet.DropInName), mode: 0o644, flag: "--kubelet-dir"}
	// A run that has nobody to ask must not take back what an earlier one learned.
	data, _ := os.ReadFile(dropIn.path)
	if earlier := kubelet.DecodeDropIn(data).ClusterDNS; len(earlier) > 0 {
		found.ClusterDNS.Or(discover.Found[[]netip.Addr]{Value: earlier, Source: dropIn.path})
	}
	out.Warnings, out.Notes = append(out.Warnings, found.Cautions()...), append(out.Notes, found.Notes...)
	if !found.ClusterDNS.Known() {
		out.note("the kubelet is told no clusterDNS: %s", discover.NodeWays(discover.ClusterDNS)[discover.ClusterDNS])
	}
	var err error
	if dropIn.data, err = (kubelet.DropIn{ClusterDNS: found.ClusterDNS.Value, MaxPods: found.MaxPods.Value}).Encode(); err != nil {
		return nil, fmt.Errorf("encode the kubelet's drop-in: %w", err)
	}
	h.environment.data = []byte(h.theirs.With(h.flags(s)...))
	out.Kubelet = &found.Settings
	return []file{dropIn, h.environment}, nil
}

func (h *handOver) flags(s *survey) []string {
	var flags []string
	switch theirs, source := h.flag("--config-dir"); {
	case theirs != "" && filepath.Clean(theirs) != h.dir:
		s.out.warn("the kubelet will not read %s, because of %s", h.dir, source)
	case theirs != "":
	case kubelet.Plain(h.dir):
		flags = append(flags, "--config-dir="+h.dir)
	default:
		s.out.note("give the kubelet --config-dir yourself: %q cannot stand in its environment file", h.dir)
	}
	switch theirs, _ := h.flag("--node-ip"); {
	case theirs != "":
	case s.pool.NodeIP.V.Unpinned && !s.Kubelet.Given.NodeIP.Known():
	case h.found.NodeIP.Known():
		flags = append(flags, "--node-ip="+discover.Join(h.found.NodeIP.Value))
	default:
		s.out.warn("the node IP is not pinned: %s", h.found.Why(discover.NodeIP))
	}
	return flags
}

// tell says what is left to do once the files are written.
func (h *handOver) tell(out *Outcome) {
	switch {
	case h == nil:
	case h.environment.flag == "--kubelet-dir" && out.wrote(h.environment.path):
		out.note("start the kubelet with the flags in %s", h.environment.path)
	case out.wrote(h.environment.path) || out.wrote(filepath.Join(h.dir, kubelet.DropInName)):
		out.note("a kubelet that is running takes its new settings when it is restarted")
	}
}

// describe shows a dry run the files. Of the user's own it shows only our flags, as the rest may hold a proxy's password.
func (h *handOver) describe(files []file) string {
	return fmt.Sprintf("%s:\n%s\n%s gets:\n%s\n", files[0].path, files[0].data, h.environment.path, kubelet.Environment(h.environment.data).Ours())
}

// takeBack removes the drop-in, and our flags from among the user's.
func takeBack(dirs Dirs, out *Outcome) error {
	h, _, err := dirs.handOver()
	if h == nil {
		return err
	}
	remove := []string{filepath.Join(h.dir, kubelet.DropInName)}
	h.environment.data = []byte(h.theirs)
	switch {
	case !exists(h.environment.path) || h.environment.current():
	case h.theirs == "":
		remove = append(remove, h.environment.path)
	default:
		if err := h.environment.write(); err != nil {
			return fmt.Errorf("write %s: %w", h.environment.path, err)
		}
		out.changed("took our flags out of %s", h.environment.path)
	}
	for _, path := range remove {
		if err := os.Remove(path); err == nil {
			out.changed("removed %s", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
