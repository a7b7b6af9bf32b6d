package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

// settledAfter is how long a watch must last to count as working.
const settledAfter = time.Second

// Watch lists the Nodes once and then follows their changes. While it cannot, the roster stays as it is.
func (o *Orchestrator) Watch(ctx context.Context, r *agent.Roster) { o.watch(ctx, r) }

func (o *Orchestrator) watch(ctx context.Context, r roster) {
	for ctx.Err() == nil {
		session, relist := context.WithCancel(ctx)
		query := url.Values{}
		o.mu.Lock()
		o.roster, o.follows, o.relist = r, r.Wanted(), relist
		if !o.follows {
			query = o.onlySelf()
		}
		o.mu.Unlock()
		o.follow(session, query)
		relist()
	}
}

func (o *Orchestrator) onlySelf() url.Values {
	return url.Values{"fieldSelector": {"metadata.name=" + o.name}}
}

func (o *Orchestrator) follow(ctx context.Context, query url.Values) {
	var backoff agent.Backoff
	var version string
	for ctx.Err() == nil {
		var err error
		if version == "" {
			version, err = o.list(ctx, query)
		} else {
			err = o.knock(ctx)
		}
		settled := false
		if err == nil {
			version, settled, err = o.stream(ctx, query, version)
		}
		if settled {
			backoff = agent.Backoff{}
		}
		pause := backoff.Next()
		if failure, ok := errors.AsType[*kubeapi.Error](err); ok {
			pause += min(failure.RetryAfter, time.Minute)
		}
		if errors.Is(err, kubeapi.Expired) {
			version = ""
		} else if err != nil && ctx.Err() == nil {
			o.roster.Trouble(err)
		}
		agent.Sleep(ctx, pause)
	}
}

// list may take any time, as long as pages keep coming. Half a list changes nothing.
func (o *Orchestrator) list(ctx context.Context, query url.Values) (version string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := &kubeapi.Error{Kind: kubeapi.Unreachable, Server: o.api.Server(), Detail: fmt.Sprintf("no answer in %s", o.patience)}
	silence := time.AfterFunc(o.patience, func() { cancel(silent) })
	defer silence.Stop()
	var self *node
	others := map[string]peer{}
	version, err = kubeapi.List(ctx, o.api, nodesPath, query, func(n node) {
		silence.Reset(o.patience)
		if p := n.peer(); p.Name == o.name {
			self = &n
		} else if len(p.PodCIDRs) > 0 {
			others[p.Name] = p
		}
	})
	switch {
	case err != nil && errors.Is(context.Cause(ctx), kubeapi.Unreachable):
		return "", silent
	case err != nil:
		return "", err
	case version == "": // any JSON object reads as an empty list, which would remove every route
		return "", &kubeapi.Error{Kind: kubeapi.Garbled, Server: o.api.Server(), Detail: "the list of Nodes has no resource version"}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replace(self, others)
	return version, nil
}

// knock asks for little before a watch is taken up again, since a silent server looks like a quiet cluster.
func (o *Orchestrator) knock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, o.patience)
	defer cancel()
	return o.api.Get(ctx, nodesPath, o.onlySelf(), nil)
}

// stream follows one watch to its end, and reports whether it lasted long enough to have worked.
func (o *Orchestrator) stream(ctx context.Context, query url.Values, version string) (next string, settled bool, err error) {
	length := 5*time.Minute + rand.N(5*time.Minute)
	ctx, cancel := context.WithTimeout(ctx, length+o.patience)
	defer cancel()
	query.Set("timeoutSeconds", strconv.Itoa(int(length.Seconds())))
	defer query.Del("timeoutSeconds")

	ended := false
	timer := time.AfterFunc(settledAfter, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if !ended {
			settled = true
			o.roster.Trouble(o.trouble())
		}
	})
	defer timer.Stop()
	next, err = kubeapi.Watch(ctx, o.api, nodesPath, query, version, func(n node, deleted bool) {
		o.mu.Lock()
		defer o.mu.Unlock()
		missing, rival := o.self == nil, o.rival
		if o.change(&n, deleted); missing != (o.self == nil) || rival != o.rival {
			o.roster.Trouble(o.trouble())
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	ended = true
	return next, settled, err
}
