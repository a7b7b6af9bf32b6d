package enforce

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/manifest"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/filestate"
)

const (
	pollEvery = 250 * time.Millisecond
	// rest is how long a changed file must lie still before it is read, as half of one can be valid and allow more.
	rest = 100 * time.Millisecond
)

// Files is a [Source] that reads Namespaces, NetworkPolicies and Pods from manifests, and again when they change.
type Files struct {
	mu   sync.Mutex // guards all below
	seen filestate.State
	last *manifests
	err  error
	// feed is nil while nothing watches.
	feed Feed
}

// ReadFiles reads them for the first time.
func ReadFiles(paths []string) (*Files, error) {
	f := &Files{seen: filestate.Of(paths...)}
	f.last, f.err = readManifests(paths)
	return f, f.err
}

// WatchPolicies implements [Source]. While a file cannot be read, the last good state stays.
func (f *Files) WatchPolicies(ctx context.Context, feed Feed) {
	f.attach(feed)
	defer f.attach(nil)
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			_ = f.Confirm(ctx, "") // it tells the feed
		}
	}
}

func (f *Files) attach(feed Feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.feed = feed
	f.tell()
}

// Confirm implements [Source].
func (f *Files) Confirm(ctx context.Context, _ string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for now := filestate.Of(f.seen.Paths...); !now.Equal(f.seen); {
		select {
		case <-ctx.Done():
			return fmt.Errorf("the manifests keep changing: %w", ctx.Err())
		case <-time.After(rest):
		}
		read, err := readManifests(now.Paths)
		before := now
		if now = filestate.Of(now.Paths...); now.Equal(before) {
			f.seen, f.last, f.err = now, cmp.Or(read, f.last), err
			f.tell()
		}
	}
	return f.err
}

func (f *Files) tell() {
	if f.feed == nil {
		return
	}
	f.feed.Trouble("manifests", cmp.Or(f.err, f.last.problems.Err()))
	f.feed.Update(func(m *Model) {
		m.ReplaceNamespaces(f.last.namespaces)
		m.ReplacePolicies(f.last.policies)
		m.ReplacePods(f.last.pods)
	})
}

type manifests struct {
	namespaces map[string]cluster.Labels
	policies   map[Name]Policy
	pods       map[Name]*Pod
	// problems are those of Pods and Namespaces, which are then taken to be unknown.
	problems cluster.Problems
}

func readManifests(paths []string) (*manifests, error) {
	m := &manifests{namespaces: map[string]cluster.Labels{}, policies: map[Name]Policy{}, pods: map[Name]*Pod{}}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("the agent reads its manifests again when they change, which it cannot do with %s\n\tname an ordinary file", path)
		} else if err == nil && info.Size() > document.MaxBytes {
			return nil, document.TooLarge(path, document.MaxBytes).Err()
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("read the manifests: %w", err)
		}
		documents, problems := document.Parse(path, data)
		if len(problems) > 0 {
			return nil, problems.Err()
		}
		for _, root := range documents {
			m.read(root, "")
		}
	}
	for name := range m.pods {
		if _, declared := m.namespaces[name.Namespace]; !declared {
			m.namespaces[name.Namespace] = cluster.Labels{}
		}
	}
	return m, nil
}

// read passes over other kinds. The items of a list such as a PodList need not repeat theirs.
func (m *manifests) read(root *document.Node, implied string) {
	object, before := field.Root(root, &m.problems), len(m.problems)
	kind := strings.ToLower(cmp.Or(root.TextOf("kind"), implied))
	switch itemKind, isList := strings.CutSuffix(kind, "list"); {
	case isList:
		for _, item := range object.Key("items").Items() {
			m.read(item.Node, itemKind)
		}
	case root.TextOf("apiVersion") != "" && !manifest.Recognize(root):
	case kind == "networkpolicy":
		p, problems := netpolicy.Read(root)
		p.Name = cmp.Or(p.Name, p.Pos.String()) // so that two without a name both count
		m.policies[Name{p.Namespace, p.Name}] = Policy{p, problems}
	case kind == "namespace":
		n, problems := manifest.Namespace(root)
		if m.namespaces[n.Name], m.problems = n.Labels, append(m.problems, problems...); len(problems) > 0 {
			m.namespaces[n.Name] = nil
		}
	case kind == "pod":
		w, problems := manifest.Workload(root)
		m.problems = append(m.problems, problems...)
		if p := podOf(w, object); p != nil && len(m.problems) == before {
			m.pods[p.name()] = p
		}
	}
}

func podOf(w *cluster.Workload, object field.Field) *Pod {
	meta, status := object.Key("metadata"), object.Key("status")
	if !OnPodNetwork(w.HostNetwork, status.Key("phase").Word().V) {
		return nil
	}
	p := &Pod{UID: meta.Key("uid").Word().V, Leaving: meta.Key("deletionTimestamp").Given()}
	p.Namespace, p.Name, p.Labels, p.Ports = w.Namespace, w.Name, w.Labels, w.Ports
	p.AddAddress(status.Key("podIP").Addr().V)
	for _, item := range status.Key("podIPs").Items() {
		p.AddAddress(item.Key("ip").Addr().V)
	}
	return p
}
