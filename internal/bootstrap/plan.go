package bootstrap

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/discover"
)

// DefaultTimeout leaves about as much time for EKS to stop throttling as the script's own retries do.
const DefaultTimeout = 2 * time.Minute

const (
	scriptPath = "/etc/eks/bootstrap.sh"
	// nestedVariable tells a call from within the script, where someone has put us in its place.
	nestedVariable = "PLUMBLINE_IN_BOOTSTRAP"
)

// Options are Plumbline's own.
type Options struct {
	// Root is where the image's files are. Empty, it is /.
	Root    string
	Timeout time.Duration
}

// A Plan is what is to be written and run.
type Plan struct {
	discover.Settings
	// Files are written before Command runs, and BootFiles once it has succeeded.
	Files     []File   `json:"files"`
	Command   []string `json:"command"`
	BootFiles []File   `json:"bootFiles"`
	Warnings  []string `json:"-"`
}

// A File is one that a [Plan] writes.
type File struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

// A whole is a call with nothing left out.
type whole struct {
	*Call
	*Plan
	found        *discover.Answer
	endpoint, ca string
	outpost      bool
	id           string
}

// Prepare discovers what the call leaves out. It changes nothing. With an error, the plan still holds the warnings.
func Prepare(ctx context.Context, c *Call, o Options) (*Plan, error) {
	w := &whole{Call: c, Plan: &Plan{Files: []File{}, BootFiles: []File{}}}
	if c.getenv(nestedVariable) != "" {
		return w.Plan, fmt.Errorf("%s calls plumbline eks bootstrap, which calls it\n\tput the image's own script back", scriptPath)
	}
	root, err := filepath.Abs(cmp.Or(o.Root, "/"))
	if err != nil {
		return w.Plan, fmt.Errorf("find %s: %w", o.Root, err)
	}
	// AL2023 has a bootstrap.sh too, which only says that it is gone.
	if nodeadm := findNodeadm(root, o.Root == ""); nodeadm != "" {
		return w.Plan, w.forNodeadm(ctx, nodeadm, root, o.Timeout)
	}
	script := filepath.Join(root, scriptPath)
	text, err := os.ReadFile(script)
	if err != nil {
		return w.Plan, fmt.Errorf("this image has no nodeadm, and no bootstrap.sh: %w\n\trun this on an EKS-optimized Amazon Linux image", err)
	}
	// Older versions want the range of an IPv6 cluster even when they are given its DNS address.
	wantsRange := bytes.Contains(text, []byte("Service Ipv6 Cidr must be provided"))
	if err := w.complete(ctx, o.Timeout, func(f cluster.Family) bool { return wantsRange && f == cluster.IPv6 }); err != nil {
		return w.Plan, err
	}
	w.Command = append([]string{script}, w.scriptWords()...)
	return w.Plan, nil
}

func findNodeadm(root string, onPath bool) string {
	names := []string{filepath.Join(root, "usr/bin/nodeadm")}
	if onPath {
		names = append(names, "nodeadm")
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func (w *whole) complete(ctx context.Context, timeout time.Duration, needsRange func(cluster.Family) bool) (err error) {
	q := w.question
	q.Timeout, q.NeedsRange = cmp.Or(timeout, DefaultTimeout), needsRange
	if w.found, err = discover.Find(ctx, q); err != nil {
		return err
	}
	found := w.found
	// The image's tool works max pods out itself.
	found.MaxPods = discover.Found[int]{}
	w.Settings = found.Settings
	defer func() {
		if err != nil { // which tells the faults itself
			found.Faults = nil
		}
		w.Warnings = append(w.Warnings, found.Cautions()...)
	}()
	w.endpoint, w.ca, w.id = w.text(eks.APIServerEndpoint), w.text(eks.ClusterCA), w.text(eks.ClusterID)
	w.outpost = w.text(eks.EnableLocalOutpost) == "true"
	if described := found.EKS; described != nil {
		w.endpoint, w.ca = cmp.Or(w.endpoint, described.Endpoint), cmp.Or(w.ca, base64.StdEncoding.EncodeToString(described.CA))
		w.id = cmp.Or(w.id, described.ID)
		w.outpost = w.outpost || described.Outpost && w.text(eks.EnableLocalOutpost) == ""
	}
	const orAllow = ", or let the node's role reach the cluster or call eks:DescribeCluster"
	if w.endpoint == "" || w.ca == "" {
		return found.Missing(fmt.Sprintf("cannot discover the cluster's endpoint and CA\n\tgive %s and %s, or let the node's role call eks:DescribeCluster",
			eks.APIServerEndpoint, eks.ClusterCA))
	}
	if w.outpost && w.id == "" {
		return found.Missing(fmt.Sprintf("cannot discover the local cluster's id\n\tgive %s", eks.ClusterID))
	}
	ranges := fmt.Sprintf("%s or %s", eks.ServiceIPv4CIDR, eks.ServiceIPv6CIDR)
	if err := found.Require(discover.Ways{
		discover.IPFamily:   fmt.Sprintf("give %s, %s%s", eks.IPFamily, ranges, orAllow),
		discover.ClusterDNS: fmt.Sprintf("give %s, %s%s", eks.DNSClusterIP, ranges, orAllow),
	}); err != nil {
		return err
	}
	if family := found.IPFamily.Value; needsRange(family) && !family.Range(found.ServiceCIDRs.Value).IsValid() {
		return found.Missing(fmt.Sprintf("cannot discover the %s service range, which this image needs\n\tgive %s, or let the node's role call eks:DescribeCluster",
			family.Title(), rangeFlag(family)))
	}
	return nil
}

// scriptWords adds to the call only what the script would otherwise get wrong, or ask EKS for.
func (w *whole) scriptWords() []string {
	var added []string
	add := func(f eks.Flag, value string) {
		if w.text(f) == "" && value != "" {
			added = append(added, string(f), value)
		}
	}
	add(eks.APIServerEndpoint, w.endpoint)
	add(eks.ClusterCA, w.ca)
	family := w.IPFamily.Value
	if family == cluster.IPv6 && w.text(eks.ServiceIPv6CIDR) == "" {
		add(eks.IPFamily, string(family))
		if services := family.Range(w.ServiceCIDRs.Value); services.IsValid() {
			add(eks.ServiceIPv6CIDR, services.String())
		}
	} else if !w.question.Given.IPFamily.Known() && !w.question.Given.ClusterDNS.Known() {
		add(eks.IPFamily, string(family))
	}
	// This spares the script its arithmetic on strings, and most versions have no flag for an IPv4 range.
	add(eks.DNSClusterIP, discover.Join(w.ClusterDNS.Value))
	if w.outpost {
		add(eks.EnableLocalOutpost, "true")
		add(eks.ClusterID, w.id)
	}
	if len(added) == 0 {
		return w.words
	}
	// A version that does not know a flag takes it for the name, unless that came first.
	at := w.arguments.Others[0]
	return slices.Concat([]string{w.name}, w.words[:at], w.words[at+1:], added)
}
