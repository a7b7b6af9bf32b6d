package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// selfEvery is how often the node's own metadata is read. Nomad has no way to wait for it.
const selfEvery = 5 * time.Second

// An Orchestrator is Nomad, for the agent of one client.
type Orchestrator struct {
	API *API
	// PoolGiven spares the search for the node's pool.
	PoolGiven bool

	mu sync.Mutex // guards all below
	// stub is this node in Nomad's list, if it had to be looked up since the last failure.
	stub                *api.NodeListStub
	selfErr, membersErr error
}

// Watch follows this node's own metadata, and the other nodes' while the spec has a use for them.
func (o *Orchestrator) Watch(ctx context.Context, roster *agent.Roster) {
	follow := func(last *error, step func() (pause time.Duration, err error)) {
		var backoff agent.Backoff
		for {
			pause, err := step()
			if ctx.Err() != nil {
				return
			}
			o.mu.Lock()
			*last = err
			roster.Trouble(cmp.Or(o.selfErr, o.membersErr))
			o.mu.Unlock()
			if err == nil {
				backoff = agent.Backoff{}
			} else {
				pause = backoff.Next()
			}
			if !agent.Sleep(ctx, pause) {
				return
			}
		}
	}
	var both sync.WaitGroup
	both.Go(func() {
		follow(&o.selfErr, func() (time.Duration, error) { return selfEvery, o.readSelf(ctx, roster) })
	})
	others := directory{api: o.API}
	follow(&o.membersErr, func() (time.Duration, error) {
		if !roster.Wanted() {
			return time.Second, nil
		}
		members, err := others.next(ctx)
		if err == nil {
			roster.Replace(members)
		}
		return time.Second, err
	})
	both.Wait()
}

func (o *Orchestrator) readSelf(ctx context.Context, roster *agent.Roster) error {
	_, meta, err := o.meta(ctx)
	if err != nil {
		return err
	}
	self := plan.Member{Pool: meta[poolKey]}
	if self.PodCIDRs, err = parseList(meta[blocksKey], prefixes.Parse); err != nil {
		return fmt.Errorf("%s in the client's meta: %w", blocksKey, err)
	}
	if pools := roster.Pools(); self.Pool == "" && !o.PoolGiven && len(pools) > 1 {
		stub, err := o.find(ctx)
		if err != nil {
			return err
		}
		for _, name := range []string{stub.NodePool, stub.NodeClass} {
			if self.Pool == "" && slices.Contains(pools, name) {
				self.Pool = name
			}
		}
	}
	roster.SetSelf(self)
	return nil
}

// Publish writes the metadata that differs from the report. It reads first, every
// time, so a value that someone else has changed, or that a new client lacks, is put right.
func (o *Orchestrator) Publish(ctx context.Context, report agent.Report) error {
	id, have, err := o.meta(ctx)
	if err != nil {
		return err
	}
	edits := map[string]*string{}
	for key, want := range metadata(report) {
		switch value, has := have[key]; {
		case want == "" && has:
			edits[key] = nil
		case want != value:
			edits[key] = &want
		}
	}
	if len(edits) == 0 {
		return nil
	}
	return o.API.call(ctx, writeMeta, api.QueryOptions{}, func(c *api.Client, q *api.QueryOptions) error {
		if id != "" {
			q.Params = map[string]string{"node_id": id}
		}
		_, err := c.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{NodeID: id, Meta: edits}, q)
		return err
	})
}

// metadata is what the node should have. An empty value is a key that it should not.
func metadata(r agent.Report) map[string]string {
	meta := map[string]string{metaKey(jobHairpinKey): strconv.FormatBool(r.JobHairpin)}
	for key, value := range r.Labels() {
		meta[metaKey(key)] = value
	}
	// Even a node that is not ready keeps its block, as its running pods do.
	if len(r.Self.Addresses) > 0 {
		meta[memberAddressesKey], meta[memberBlocksKey] = "", joinList(r.Self.PodCIDRs)
		if len(r.Self.PodCIDRs) > 0 {
			meta[memberAddressesKey] = joinList(r.Self.Addresses)
		}
	}
	return meta
}

// meta returns this node's metadata, and the ID by which it has to be asked for, if any.
func (o *Orchestrator) meta(ctx context.Context) (id string, meta map[string]string, err error) {
	// Without an ID the call is about whichever client answers it.
	if !o.API.isLocal() {
		stub, err := o.find(ctx)
		if err != nil {
			return "", nil, err
		}
		id = stub.ID
	}
	err = o.API.call(ctx, readMeta, api.QueryOptions{}, func(c *api.Client, q *api.QueryOptions) error {
		answer, err := c.Nodes().Meta().Read(id, q)
		if err == nil {
			meta = answer.Meta
		}
		return err
	})
	if err != nil {
		o.mu.Lock()
		o.stub = nil // the client may come back as another
		o.mu.Unlock()
	}
	return id, meta, err
}

// find looks this node up by the address that its client advertises.
func (o *Orchestrator) find(ctx context.Context) (*api.NodeListStub, error) {
	o.mu.Lock()
	found := o.stub
	o.mu.Unlock()
	if found != nil {
		return found, nil
	}
	stubs, _, err := o.API.stubs(ctx, 0)
	if err != nil {
		return nil, err
	}
	own := ownAddresses()
	stubs = slices.DeleteFunc(stubs, func(s *api.NodeListStub) bool {
		a, err := netip.ParseAddr(s.Address)
		return err != nil || s.Status == api.NodeStatusDown || !slices.Contains(own, a) || a.IsLoopback() && !o.API.isLocal()
	})
	if len(stubs) != 1 {
		return nil, errors.New("cannot tell which of Nomad's clients this node is: " + strconv.Itoa(len(stubs)) + " advertise one of its addresses" +
			"\n\tpoint NOMAD_ADDR at this node's own client; with several pools, also give --pool or " + poolKey + " in its meta")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stub = stubs[0]
	return o.stub, nil
}

// isLocal reports whether the API is served on this machine.
func (a *API) isLocal() bool {
	host, err := netip.ParseAddr(a.address.Hostname())
	return a.address.Scheme == "unix" || a.address.Hostname() == "localhost" ||
		err == nil && (host.IsLoopback() || host.IsUnspecified() || slices.Contains(ownAddresses(), host))
}

func ownAddresses() (own []netip.Addr) {
	list, _ := net.InterfaceAddrs() // without them, nothing is taken for this node
	for _, entry := range list {
		if n, ok := entry.(*net.IPNet); ok {
			if a, ok := netipx.FromStdIP(n.IP); ok {
				own = append(own, a)
			}
		}
	}
	return own
}

func joinList[T fmt.Stringer](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return strings.Join(words, ",")
}

func parseList[T any](text string, parse func(string) (T, error)) (items []T, err error) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		item, err := parse(word)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}
