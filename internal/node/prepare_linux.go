package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// The files that keep the system's own network tools off the ENIs, below the host's root.
const (
	foreignRoutesFile = "etc/systemd/networkd.conf.d/50-plumbline.conf"
	podLinksFile      = "etc/systemd/network/05-plumbline.link"
	knownENIsFile     = "etc/systemd/network/05-plumbline-enis.network"
	// This one names the primary link, so it must not reach another machine in an image, nor outlast a change of instance type.
	newENIsFile      = "run/systemd/network/05-plumbline-new-enis.network"
	policyRoutesFile = "etc/udev/rules.d/99-vpc-policy-routes.rules"
	hotplugFile      = "etc/cloud/cloud.cfg.d/99-plumbline.cfg"

	hostHeader = "# Written by Plumbline, and removed by plumbline node down.\n"
)

// hostRoot returns where the system's files are, or nothing if they are to be left alone.
// Whoever moves the other directories has not asked for a write to /etc.
func (d Dirs) hostRoot() string {
	switch {
	case d.HostRoot != "":
		return d.HostRoot
	case cmp.Or(d.State, DefaultStateDir) != DefaultStateDir, cmp.Or(d.Run, DefaultRunDir) != DefaultRunDir, cmp.Or(d.CNIBin, DefaultBinDir) != DefaultBinDir,
		!slices.Contains([]string{"", KubernetesConfDir, NomadConfDir}, d.CNIConf), !exists("/etc/systemd"):
		return ""
	}
	return "/"
}

// hostFiles lists what the system under root needs for this node's pool.
func (s *survey) hostFiles(root string) (files []file) {
	if root == "" || s.pool.Pods.Addresses.V != cluster.AWSENI {
		return nil
	}
	add := func(path, format string, args ...any) {
		files = append(files, file{path: filepath.Join(root, path), data: fmt.Appendf([]byte(hostHeader), format, args...), mode: 0o644, flag: "--host-root"})
	}
	add(foreignRoutesFile, "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n")
	add(podLinksFile, "[Match]\nOriginalName=plv* plb* pld* %s\n\n[Link]\nMACAddressPolicy=none\n", plan.TunnelLink)

	const unmanaged = "\n[Link]\nUnmanaged=yes\n"
	var ours, theirs []string
	for _, link := range s.links {
		switch {
		case link.ENI != nil && link.ENI.Device > 0:
			ours = append(ours, link.MAC)
		case len(link.Addresses) > 0 && !link.Software:
			theirs = append(theirs, link.Name)
		}
	}
	for _, further := range s.pool.Interfaces {
		theirs = append(theirs, further.Name.V)
	}
	// An empty list would match every link.
	if len(ours) > 0 {
		add(knownENIsFile, "[Match]\nMACAddress=%s\n%s", strings.Join(slices.Sorted(slices.Values(ours)), " "), unmanaged)
	}
	if slices.Sort(theirs); len(theirs) > 0 {
		add(newENIsFile, "[Match]\nDriver=ena ixgbevf vif\nName=!%s\n%s", namePatterns(slices.Compact(theirs)), unmanaged)
	}
	// A file of the same name in /etc hides the package's. One that is there already does so too.
	if mask := filepath.Join(root, policyRoutesFile); exists(filepath.Join(root, "usr/lib/udev/rules.d", filepath.Base(mask))) && (!exists(mask) || hasHostHeader(mask)) {
		add(policyRoutesFile, "# It keeps policy-routes@ from putting the pods' addresses on the node's links.\n")
	}
	if exists(filepath.Join(root, filepath.Dir(hotplugFile))) {
		add(hotplugFile, "updates:\n  network:\n    when: [boot-new-instance]\n")
	}
	return files
}

// namePatterns lists link names for systemd, with a wildcard for each character that would mean something there.
func namePatterns(names []string) string {
	var patterns []string
	for _, name := range names {
		patterns = append(patterns, strings.Map(func(r rune) rune {
			if r <= ' ' || r > '~' || strings.ContainsRune(`!"'*[\]%`, r) {
				return '?'
			}
			return r
		}, name))
	}
	return strings.Join(patterns, " ")
}

func hasHostHeader(path string) bool {
	data, err := os.ReadFile(path)
	return err == nil && bytes.HasPrefix(data, []byte(hostHeader))
}

// A preparation is the files that the system under root should have. With no root, it is left alone.
type preparation struct {
	root  string
	files []file
}

// preparation fails only for a root that was asked for: a system whose /etc is read-only must still run pods.
func (s *survey) preparation() (preparation, error) {
	root := s.Dirs.hostRoot()
	p := preparation{root, s.hostFiles(root)}
	if s.DryRun {
		return p, nil
	}
	err := checkAll(slices.DeleteFunc(slices.Clone(p.files), file.current))
	if err != nil && s.Dirs.HostRoot == "" {
		why, _, _ := strings.Cut(err.Error(), "\n")
		s.out.note("the system is not prepared for ENIs, so see that its network tools leave them alone: %s", why)
		return preparation{}, nil
	}
	return p, err
}

// apply makes the system's files be just these, and has the system take them up.
func (p preparation) apply(ctx context.Context, out *Outcome) error {
	root, files := p.root, p.files
	if root == "" {
		return nil
	}
	var changed []string
	for _, name := range []string{foreignRoutesFile, podLinksFile, knownENIsFile, newENIsFile, policyRoutesFile, hotplugFile} {
		path := filepath.Join(root, name)
		switch i := slices.IndexFunc(files, func(f file) bool { return f.path == path }); {
		case i >= 0 && !files[i].current():
			if err := writeAll(files[i:i+1], out); err != nil {
				return err
			}
		case i < 0 && hasHostHeader(path):
			if err := os.Remove(path); err != nil {
				return err
			}
			out.changed("removed %s", path)
		default:
			continue
		}
		changed = append(changed, name)
	}
	// Only this machine's own systemd can be told, and not from a container.
	if commands := reloads(changed, len(files) > 0); root == "/" && exists("/run/systemd/system") {
		for _, command := range commands {
			runOnHost(ctx, command, out)
		}
	} else if len(commands) > 0 {
		out.note("for the system to take up its new files, run on the host: %s", strings.Join(commands, "; "))
	}
	return nil
}

// onlyHost prepares the system of a node that has no plan yet.
func (s *survey) onlyHost(ctx context.Context) error {
	p, err := s.preparation()
	switch {
	case err != nil:
		return err
	case s.DryRun:
		s.out.PlanText += p.describe()
		return nil
	}
	return p.apply(ctx, s.out)
}

func (p preparation) describe() string {
	var text strings.Builder
	for _, f := range p.files {
		fmt.Fprintf(&text, "\n%s:\n%s", f.path, f.data)
	}
	return text.String()
}

// reloads lists the commands after which changed files count. udev and cloud-init need none.
func reloads(changed []string, preparing bool) (commands []string) {
	if preparing && slices.Contains(changed, policyRoutesFile) {
		commands = append(commands, "systemctl stop 'policy-routes@*' 'refresh-policy-routes@*'")
	}
	// A restart without our file would drop other programs' routes, so its removal waits for the next one.
	if preparing && slices.Contains(changed, foreignRoutesFile) {
		return append(commands, "systemctl try-restart systemd-networkd")
	}
	if slices.Contains(changed, newENIsFile) {
		commands = append(commands, "systemctl try-reload-or-restart systemd-networkd")
	}
	return commands
}

func runOnHost(ctx context.Context, command string, out *Outcome) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	words := strings.Fields(strings.ReplaceAll(command, "'", ""))
	if said, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		out.note("%s failed, so run it yourself: %v %s", command, err, bytes.TrimSpace(said))
	} else {
		out.changed("ran %s", command)
	}
}

// checkLocalRoutes refuses an alias range that the node keeps for itself. With ENIs it only
// says so, as the other addresses serve, and the pool must go on following EC2.
// Nor is a stand-in refused, as the lab is there to show what breaks.
func (s *survey) checkLocalRoutes(want *plan.Node) error {
	if want.Network.Addresses.Cloud() == "" {
		return nil
	}
	kernel, err := datapath.Open()
	if err != nil {
		return err
	}
	defer kernel.Close()
	if err = kernel.Swallowed(&want.Network); err != nil && (s.StandIn || want.Network.Addresses == cluster.AWSENI) {
		s.out.note("%s", strings.ReplaceAll(err.Error(), "\n\t", "; "))
		return nil
	}
	return err
}
