//go:build linux

package agent_test

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// A slowAPI has a policy that its watch does not tell of until asked to.
type slowAPI struct {
	made, denies atomic.Bool
	tell         chan struct{}
}

const denyAll = `{"metadata": {"namespace": "shop", "name": "deny", "resourceVersion": "2"}, "spec": {"podSelector": {}}}`

func (a *slowAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind := path.Base(r.URL.Path)
	items := map[string]string{
		"nodes": `{"metadata": {"name": "a"}}`, "namespaces": `{"metadata": {"name": "shop"}}`,
		// db is a static pod, which the runtime knows by another UID than the API server does.
		"pods": `{"metadata": {"namespace": "shop", "name": "other", "uid": "first"}},
			{"metadata": {"namespace": "shop", "name": "db", "uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "first"}}}`,
	}[kind]
	switch policies := kind == "networkpolicies"; {
	case policies && a.denies.Load():
		w.WriteHeader(http.StatusForbidden)
	case r.FormValue("watch") != "":
		w.(http.Flusher).Flush()
		select {
		case <-map[bool]chan struct{}{true: a.tell}[policies]:
			fmt.Fprintf(w, `{"type": "ADDED", "object": %s}`, denyAll)
		case <-r.Context().Done():
		}
	case policies && a.made.Load():
		items = denyAll
		fallthrough
	default:
		fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1"}, "items": [%s]}`, items)
	}
}

func TestAPodDoesNotOvertakeItsPolicy(t *testing.T) {
	n := newSite(t).node(policySpec)
	api, server := &slowAPI{tell: make(chan struct{})}, sandbox.ServeNodes(t, n.Host)
	server.Fail(api.ServeHTTP)
	flags := []string{"--members", n.write("members.yaml", memberA), "--kubeconfig", server.Kubeconfig, "--node-name", "a"}
	n.up(flags...)
	other := n.shopPod("other")

	api.made.Store(true)
	if _, err := n.addShopPod("db", "first"); err == nil || !strings.Contains(err.Error(), "is behind the API server") {
		t.Fatalf("while the watch lags, ADD gives %v", err)
	}
	api.tell <- struct{}{}
	db := n.shopPod("db")
	blocked(t, other.Host, db.echo)

	// An agent that cannot list the policies does not take that for there being none.
	api.denies.Store(true)
	n.agent.Stop(syscall.SIGTERM)
	n.start(flags...)
	n.agent.AwaitLine("cannot put NetworkPolicy in force", "denies the request")
	n.awaitStatus("/readyz", http.StatusServiceUnavailable)
	n.mustWait("db", "first", "denies the request")
	blocked(t, other.Host, db.echo)
	reaches(t, other.Host, routerEcho)
}
