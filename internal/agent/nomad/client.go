// Package nomad is Nomad's side of the agent. It publishes a node's capabilities as
// dynamic node metadata, learns the other nodes from theirs, writes the constraints
// by which a job asks for them, and compares the clients of a live fleet.
package nomad

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline-cni/plumbline/internal/agent"
)

// callLimit bounds a call that does not wait for news.
const callLimit = 10 * time.Second

// The metadata that the operator may set for the agent to read.
const (
	poolKey   = "plumbline.pool"
	blocksKey = "plumbline.pod-cidrs"
)

// The metadata that the agent writes, besides the capabilities. It never writes
// the operator's keys, as a dynamic value would hide a later edit of the client's file.
const (
	prefix             = "plumbline."
	memberAddressesKey = "plumbline.member.addresses"
	memberBlocksKey    = "plumbline.member.pod-cidrs"

	jobHairpinKey agent.Key = "job-hairpin"
)

func metaKey(k agent.Key) string { return prefix + string(k) }

// An API is Nomad's HTTP API, as the environment describes it.
type API struct {
	address *url.URL
	client  atomic.Pointer[api.Client]
	// Unverified means that NOMAD_SKIP_VERIFY is set.
	Unverified bool
	hasToken   bool
}

// Connect reads NOMAD_ADDR, NOMAD_TOKEN and the other variables of Nomad's own command. It contacts nothing.
func Connect() (*API, error) {
	config := api.DefaultConfig()
	address, err := url.Parse(config.Address)
	if err != nil || !slices.Contains([]string{"http", "https", "unix"}, address.Scheme) || address.Scheme != "unix" && address.Hostname() == "" {
		// It is not quoted, as it may hold a password.
		return nil, errors.New("NOMAD_ADDR is not an address of Nomad's\n\twrite one like http://127.0.0.1:4646, https://HOST:4646 or unix:///PATH")
	}
	a := &API{address: address, Unverified: config.TLSConfig.Insecure, hasToken: config.SecretID != ""}
	return a, a.load()
}

// load reads the certificates.
func (a *API) load() error {
	client, err := api.NewClient(api.DefaultConfig())
	if err != nil {
		return fmt.Errorf("cannot use Nomad's TLS settings: %w\n\tcheck NOMAD_CACERT, NOMAD_CAPATH, NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY", err)
	}
	if old := a.client.Swap(client); old != nil {
		old.Close()
	}
	return nil
}

// A deed is a kind of call: what it does, and the ACL rule that allows it.
type deed struct{ what, rule string }

var (
	readMeta  = deed{"read this node's metadata", `node { policy = "write" }`}
	writeMeta = deed{"write this node's metadata", `node { policy = "write" }`}
	readNodes = deed{"list the nodes", `node { policy = "read" }`}
	parseJob  = deed{"parse the job", `namespace "default" { capabilities = ["parse-job"] }`}
)

// call makes one request within a deadline, which is longer by the time that q lets Nomad wait.
func (a *API) call(ctx context.Context, d deed, q api.QueryOptions, request func(*api.Client, *api.QueryOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit+q.WaitTime+q.WaitTime/16) // Nomad adds up to a sixteenth
	defer cancel()
	if err := request(a.client.Load(), q.WithContext(ctx)); err != nil {
		return a.explain(d, err)
	}
	return nil
}

// A refusal is an answer of Nomad's other than the one hoped for.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string { return r.message }

// explain words a failure the same way each time that it recurs, with no port, index or secret in it.
func (a *API) explain(d deed, err error) error {
	where := a.address.Redacted()
	if answer, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		const longest = 500
		code, body := answer.StatusCode(), strings.TrimSpace(answer.Body())
		text := fmt.Sprintf("Nomad at %s answered %d when asked to %s: %s", where, code, d.what, body[:min(len(body), longest)])
		switch {
		case code == http.StatusForbidden && a.hasToken:
			text += "\n\tthe token in NOMAD_TOKEN must be valid, and have a policy with " + d.rule
		case code == http.StatusForbidden:
			text += "\n\tset NOMAD_TOKEN to a token whose policy has " + d.rule
		case strings.Contains(body, "HTTPS server"):
			text += "\n\tstart NOMAD_ADDR with https://"
		}
		return refusal{code, text}
	}
	if a.address.Scheme == "https" {
		_ = a.load() // the certificates may have been renewed; if they are unreadable, the old ones stay
	}
	remedy := "check that Nomad runs, and NOMAD_ADDR"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		remedy = "check NOMAD_CACERT and NOMAD_TLS_SERVER_NAME"
	} else if strings.Contains(err.Error(), "remote error: tls:") {
		remedy = "check NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("no answer in time")
	}
	return fmt.Errorf("cannot reach Nomad at %s to %s: %w\n\t%s", where, d.what, err, remedy)
}

// stubs lists the nodes. Given the index of an earlier list, it waits up to a minute for a change.
func (a *API) stubs(ctx context.Context, after uint64) (list []*api.NodeListStub, index uint64, err error) {
	q := api.QueryOptions{WaitIndex: after}
	if after > 0 {
		q.WaitTime = time.Minute
	}
	err = a.call(ctx, readNodes, q, func(c *api.Client, q *api.QueryOptions) error {
		var meta *api.QueryMeta
		// Not Nodes().List, which would panic on a null among them.
		if meta, err = c.Raw().Query("/v1/nodes", &list, q); err == nil {
			index = meta.LastIndex
		}
		return err
	})
	return slices.DeleteFunc(list, func(s *api.NodeListStub) bool { return s == nil }), index, err
}

// digest reads each node whole, since a list has no metadata, and returns what keep makes of it. It is zero for one that has gone.
func digest[T any](ctx context.Context, a *API, stubs []*api.NodeListStub, keep func(*api.Node) T) ([]T, error) {
	out := make([]T, len(stubs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, stub := range stubs {
		group.Go(func() error {
			err := a.call(ctx, readNodes, api.QueryOptions{}, func(c *api.Client, q *api.QueryOptions) error {
				node, _, err := c.Nodes().Info(stub.ID, q)
				if err == nil {
					out[i] = keep(node)
				}
				return err
			})
			if r, ok := errors.AsType[refusal](err); ok && r.code == http.StatusNotFound {
				return nil
			}
			return err
		})
	}
	return out, group.Wait()
}

func shortID(id string) string { return id[:min(len(id), 8)] }
