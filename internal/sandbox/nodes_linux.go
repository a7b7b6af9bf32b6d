package sandbox

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// NodesToken is the only one that a [NodesAPI] accepts.
const NodesToken = "token-of-the-nodes-api"

// A NodesAPI plays the part of a Kubernetes API server that lists and watches Nodes. It notes writes, and applies none.
type NodesAPI struct {
	// Kubeconfig is the path of a file that leads here.
	URL, Kubeconfig string
	server          *httptest.Server

	mu    sync.Mutex // guards all below
	nodes map[string]string
	// events[i] brought the resource version i+1. A watch from before oldest has expired.
	events  []nodeEvent
	oldest  int
	changed chan struct{}
	fault   http.HandlerFunc
	lists   int
	writes  []string
}

type nodeEvent struct{ kind, name, object string }

// ServeNodes serves on the loopback of a host, or with nil on the sandbox's own, until the test ends.
func ServeNodes(tb testing.TB, h *Host) *NodesAPI {
	tb.Helper()
	a := &NodesAPI{nodes: map[string]string{}, changed: make(chan struct{})}
	listen := func() { a.server = httptest.NewUnstartedServer(http.HandlerFunc(a.serve)) }
	if h == nil {
		listen()
	} else {
		h.Must(func() error { listen(); return nil })
	}
	a.server.EnableHTTP2, a.server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	a.server.StartTLS()
	tb.Cleanup(func() { a.server.CloseClientConnections(); a.server.Close() })
	a.URL, a.Kubeconfig = a.server.URL, writeKubeconfig(tb, a.server)
	return a
}

func writeKubeconfig(tb testing.TB, server *httptest.Server) string {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	err := os.WriteFile(path, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}], "users": [{"name": "u", "user": {"token": %q}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %q}}]}`,
		NodesToken, server.URL, base64.StdEncoding.EncodeToString(ca)), 0o600)
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Put adds or changes a Node. metadata and rest are JSON members, each list ending in a comma or empty.
func (a *NodesAPI) Put(name, metadata, rest string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.nodes[name] = fmt.Sprintf(`{%s"kind":"Node","metadata":{%s"name":%q,"uid":"uid-%[3]s","resourceVersion":"%d"}}`, rest, metadata, name, len(a.events)+1)
	a.tell(nodeEvent{"MODIFIED", name, a.nodes[name]})
}

// Delete removes a Node.
func (a *NodesAPI) Delete(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.nodes, name)
	a.tell(nodeEvent{"DELETED", name, fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"%d"}}`, name, len(a.events)+1)})
}

func (a *NodesAPI) tell(e nodeEvent) {
	a.events = append(a.events, e)
	close(a.changed)
	a.changed = make(chan struct{})
}

// Fail cuts all connections and has fault answer in the server's place. Nil ends that, as
// a restart does: the changes in between are no longer there to be watched.
func (a *NodesAPI) Fail(fault http.HandlerFunc) {
	a.mu.Lock()
	a.fault, a.oldest = fault, len(a.events)
	a.mu.Unlock()
	a.server.CloseClientConnections()
}

// Writes returns each write so far, as its method, path and body.
func (a *NodesAPI) Writes() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.writes)
}

// Lists counts the times that all Nodes were listed.
func (a *NodesAPI) Lists() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lists
}

func (a *NodesAPI) serve(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	fault := a.fault
	a.mu.Unlock()
	only := strings.TrimPrefix(r.FormValue("fieldSelector"), "metadata.name=")
	switch {
	case fault != nil:
		fault(w, r)
	case r.Header.Get("Authorization") != "Bearer "+NodesToken:
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method != http.MethodGet:
		body, _ := io.ReadAll(r.Body) // the test sees what is missing
		a.mu.Lock()
		defer a.mu.Unlock()
		a.writes = append(a.writes, fmt.Sprintf("%s %s %s", r.Method, r.URL.Path, body))
	case r.FormValue("watch") != "":
		a.watch(w, r, only)
	default:
		fmt.Fprint(w, a.page(number(r, "continue"), number(r, "limit"), only))
	}
}

func number(r *http.Request, key string) int {
	n, _ := strconv.Atoi(r.FormValue(key)) // none is zero
	return n
}

func (a *NodesAPI) page(from, limit int, only string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if from == 0 && only == "" {
		a.lists++
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(a.nodes)), func(name string) bool { return only != "" && name != only })[from:]
	next := ""
	if limit > 0 && len(names) > limit {
		names, next = names[:limit], strconv.Itoa(from+limit)
	}
	items := make([]string, len(names))
	for i, name := range names {
		items[i] = a.nodes[name]
	}
	return fmt.Sprintf(`{"metadata":{"resourceVersion":"%d","continue":%q},"items":[%s]}`, len(a.events), next, strings.Join(items, ","))
}

func (a *NodesAPI) watch(w http.ResponseWriter, r *http.Request, only string) {
	for seen := number(r, "resourceVersion"); ; {
		a.mu.Lock()
		expired, news, changed := seen < a.oldest, a.events[seen:], a.changed
		a.mu.Unlock()
		if expired {
			fmt.Fprintln(w, `{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old resource version"}}`)
			return
		}
		for _, e := range news {
			if seen++; only == "" || e.name == only {
				fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", e.kind, e.object)
			}
		}
		w.(http.Flusher).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}
