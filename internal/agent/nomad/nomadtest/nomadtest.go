// Package nomadtest imitates the calls of Nomad's API that the agent makes, for tests
// that must run without Nomad. The tests in test/nomad use the real one.
package nomadtest

import (
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"
)

// A Cluster is the state that its clients' handlers share.
type Cluster struct {
	mu      sync.Mutex // guards all below
	token   string
	nodes   []*api.Node
	index   uint64
	writes  int
	changed chan struct{}
}

// New returns a cluster that admits only the token.
func New(token string) *Cluster {
	return &Cluster{token: token, index: 1, changed: make(chan struct{})}
}

// SetToken replaces the one token that is admitted.
func (c *Cluster) SetToken(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
}

// Edit changes the node whose name and ID are id, and adds it if there is none.
func (c *Cluster) Edit(id string, edit func(*api.Node)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.find(id)
	if n == nil {
		n = &api.Node{ID: id, Name: id, Status: api.NodeStatusReady, Meta: map[string]string{}, CreateIndex: c.index}
		c.nodes = append(c.nodes, n)
	}
	edit(n)
	c.touch(n)
}

// Meta returns a node's metadata.
func (c *Cluster) Meta(id string) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.find(id).Meta)
}

// Writes counts the requests that set metadata.
func (c *Cluster) Writes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writes
}

func (c *Cluster) find(id string) *api.Node {
	for _, n := range c.nodes {
		if n.ID == id {
			return n
		}
	}
	return nil
}

func (c *Cluster) touch(n *api.Node) {
	c.index++
	n.ModifyIndex = c.index
	close(c.changed)
	c.changed = make(chan struct{})
}

// Client serves the API as the client of that ID does.
func (c *Cluster) Client(id string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		index, changed := strconv.FormatUint(c.index, 10), c.changed
		c.mu.Unlock()
		if r.FormValue("index") == index {
			select {
			case <-changed:
			case <-r.Context().Done():
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if r.Header.Get("X-Nomad-Token") != c.token {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		answer := c.answer(id, r)
		if answer == nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("X-Nomad-Index", strconv.FormatUint(c.index, 10))
		w.Header().Set("X-Nomad-LastContact", "0")
		_ = json.NewEncoder(w).Encode(answer) // the caller may have gone
	})
}

func (c *Cluster) answer(id string, r *http.Request) any {
	if other, ok := strings.CutPrefix(r.URL.Path, "/v1/node/"); ok && c.find(other) != nil {
		return c.find(other)
	}
	if r.URL.Query().Has("node_id") {
		id = r.URL.Query().Get("node_id")
	}
	switch n := c.find(id); {
	case r.URL.Path == "/v1/nodes":
		stubs := []api.NodeListStub{}
		for _, n := range c.nodes {
			stubs = append(stubs, api.NodeListStub{
				ID: n.ID, Name: n.Name, Address: strings.TrimSuffix(n.HTTPAddr, ":4646"), Status: n.Status, NodePool: n.NodePool,
				CreateIndex: n.CreateIndex, ModifyIndex: n.ModifyIndex,
			})
		}
		return stubs
	case r.URL.Path == "/v1/client/metadata" && n != nil:
		var request api.NodeMetaApplyRequest
		if r.Method == http.MethodPost && json.NewDecoder(r.Body).Decode(&request) == nil {
			for key, value := range request.Meta {
				if delete(n.Meta, key); value != nil {
					n.Meta[key] = *value
				}
			}
			c.writes++
			c.touch(n)
		}
		return api.NodeMetaResponse{Meta: n.Meta}
	default:
		return nil
	}
}
