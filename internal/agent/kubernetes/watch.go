package kubernetes

import (
	"context"
	"net/url"

	"github.com/plumbline-cni/plumbline/internal/agent"
)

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
	follower[node]{
		api: o.api, path: nodesPath, kind: "Nodes", query: query, little: o.onlySelf(), patience: o.patience,
		gather: o.gather,
		change: func(n node, deleted bool) {
			o.mu.Lock()
			defer o.mu.Unlock()
			missing, rival := o.self == nil, o.rival
			if o.change(&n, deleted); missing != (o.self == nil) || rival != o.rival {
				o.roster.Trouble(o.trouble())
			}
		},
		works: func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.roster.Trouble(o.trouble())
		},
		fails: o.roster.Trouble,
	}.run(ctx)
}

func (o *Orchestrator) gather() (add func(node), commit func()) {
	var self *node
	others := map[string]peer{}
	add = func(n node) {
		if p := n.peer(); p.Name == o.name {
			self = &n
		} else if len(p.PodCIDRs) > 0 {
			others[p.Name] = p
		}
	}
	return add, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.replace(self, others)
	}
}
