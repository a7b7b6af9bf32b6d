package kubeapi_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

func serve(t *testing.T, handler http.HandlerFunc) *kubeapi.Client {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	client, err := kubeapi.New(kubeapi.Config{
		Server: server.URL + "/prefix", CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		Token: func(context.Context) (string, error) { return "secret", nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

type item struct{ Metadata struct{ Name string } }

func TestListFollowsThePages(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{
			"/prefix/nodes?labelSelector=x&limit=250":               `{"metadata": {"continue": "more"}, "items": [{"metadata": {"name": "a"}}]}`,
			"/prefix/nodes?continue=more&labelSelector=x&limit=250": `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "b"}}]}`,
		}[r.RequestURI])
	})
	var names string
	version, err := kubeapi.List(t.Context(), client, "/nodes", url.Values{"labelSelector": {"x"}}, func(i item) { names += i.Metadata.Name })
	if names != "ab" || version != "7" || err != nil {
		t.Errorf("got %q at version %q, %v", names, version, err)
	}
}

func TestWatchKeepsItsPlace(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{
			"7": `{"type": "MODIFIED", "object": {"metadata": {"name": "a", "resourceVersion": "8"}, "status": {}}}
				{"type": "DELETED", "object": {"metadata": {"name": "b", "resourceVersion": "9"}}}
				{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "12"}}}`,
			"12": `{"type": "ERROR", "object": {"status": "Failure", "code": 410, "message": "too old"}}`,
			"13": `{"type": "ADDED", "obj`,
		}[r.URL.Query().Get("resourceVersion")])
	})
	var seen string
	each := func(i item, deleted bool) { seen += fmt.Sprint(i.Metadata.Name, deleted, " ") }
	for _, step := range []struct {
		from, to string
		err      error
	}{{"7", "12", nil}, {"12", "12", kubeapi.Expired}, {"13", "13", kubeapi.Unreachable}} {
		if to, err := kubeapi.Watch(t.Context(), client, "/nodes", nil, step.from, each); to != step.to || !errors.Is(err, step.err) {
			t.Errorf("from %s: got %s, %v; want %s, %v", step.from, to, err, step.to, step.err)
		}
	}
	if seen != "afalse btrue " {
		t.Errorf("saw %q", seen)
	}
}

func TestARefusalKeepsItsMessageButNotTheToken(t *testing.T) {
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusConflict)
		fmt.Fprintf(w, `{"message": "%s %s %s %s"}`, r.Method, r.Header.Get("Content-Type"), body, r.Header.Get("Authorization"))
	})
	err := client.Patch(t.Context(), "/nodes/a", []int{1})
	if !errors.Is(err, kubeapi.Conflict) || !strings.HasSuffix(err.Error(), "PATCH application/strategic-merge-patch+json [1] Bearer [token]") {
		t.Errorf("got %v", err)
	}
}
