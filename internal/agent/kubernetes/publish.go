package kubernetes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

// Publish writes what differs to this node's Node, and makes an Event of each refusal.
func (o *Orchestrator) Publish(ctx context.Context, report agent.Report) error {
	self, refused := o.catchUp(report)
	if self == nil {
		return nil // the watch says why, and finding the Node brings another report
	}
	var err error
	if patch := patchFor(self, report, time.Now()); patch != nil {
		// The status subresource takes labels and annotations too, and the right to it gives none to taints.
		err = o.api.Patch(ctx, nodesPath+"/"+o.name+"/status", patch)
	}
	return errors.Join(err, o.announce(ctx, refused))
}

// catchUp follows a reloaded spec, which may need the other Nodes or name other pools.
func (o *Orchestrator) catchUp(report agent.Report) (self *node, refused []refusal) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.roster == nil {
		return nil, nil
	}
	if o.roster.Wanted() != o.follows {
		o.relist()
	}
	if o.tellSelf(); o.self == nil {
		return nil, nil
	}
	if o.rival != "" {
		refused = append(refused, refusal{o.self.peer(), o.rival})
	}
	for _, r := range report.Refused {
		p, known := o.others[r.Member.Name]
		if r.Member.Name == o.name {
			p, known = o.self.peer(), true
		}
		if known {
			refused = append(refused, refusal{p, strings.ReplaceAll(r.Reason, "this node", o.name)})
		}
	}
	return o.self, refused
}

type nodePatch struct {
	Metadata struct {
		// A nil value removes the key.
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]string  `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions []condition `json:"conditions,omitempty"`
	} `json:"status"`
}

type condition struct {
	Type       string `json:"type"`
	Status     string `json:"status"`
	Reason     string `json:"reason"`
	Message    string `json:"message"`
	Heartbeat  string `json:"lastHeartbeatTime"`
	Transition string `json:"lastTransitionTime"`
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// patchFor returns nil if the Node says all that the report does.
func patchFor(n *node, report agent.Report, now time.Time) *nodePatch {
	var p nodePatch
	p.Metadata.Labels = map[string]*string{}
	for key, want := range report.Labels() {
		label := Prefix + string(key)
		if have, has := n.Metadata.Labels[label]; want == "" && has {
			p.Metadata.Labels[label] = nil
		} else if have != want {
			p.Metadata.Labels[label] = &want
		}
	}
	var addresses []string
	for _, a := range report.Self.Addresses {
		addresses = append(addresses, a.String())
	}
	if want := strings.Join(addresses, ","); want != "" && want != n.Metadata.Annotations[AddressesAnnotation] {
		p.Metadata.Annotations = map[string]string{AddressesAnnotation: want}
	}
	const unavailable = "NetworkUnavailable"
	if report.Ready && !slices.Contains(n.Status.Conditions, struct{ Type, Status string }{unavailable, "False"}) {
		p.Status.Conditions = []condition{{unavailable, "False", "PlumblineIsUp", "Plumbline has set up the pod network", stamp(now), stamp(now)}}
	}
	if len(p.Metadata.Labels)+len(p.Metadata.Annotations)+len(p.Status.Conditions) == 0 {
		return nil
	}
	return &p
}

const (
	// RefusedReason is the reason of the Event about a refused Node.
	RefusedReason = "ClaimRefused"
	// eventLife is how long the API server keeps an Event by default.
	eventLife = time.Hour
	// eventLimit bounds an agent's Events in that time. One wrong spec has every agent refuse every Node.
	eventLimit = 20
)

type refusal struct {
	peer
	reason string
}

type event struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	About struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
		UID  string `json:"uid"`
	} `json:"involvedObject"`
	Source struct {
		Component string `json:"component"`
		Host      string `json:"host"`
	} `json:"source"`
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Count   int    `json:"count"`
	First   string `json:"firstTimestamp"`
	Last    string `json:"lastTimestamp"`
}

// announce names each Event after the claim, so that all the agents together make it once.
func (o *Orchestrator) announce(ctx context.Context, refused []refusal) error {
	now := time.Now()
	maps.DeleteFunc(o.told, func(_ string, when time.Time) bool { return now.Sub(when) > eventLife })
	for _, r := range refused {
		sum := sha256.Sum256(fmt.Append(nil, r.Name, r.uid, r.PodCIDRs))
		name := fmt.Sprintf("plumbline-refused.%x", sum[:8])
		if _, told := o.told[name]; told || len(o.told) >= eventLimit {
			continue
		}
		e := event{
			Type: "Warning", Reason: RefusedReason, Message: "Plumbline routes nothing to this Node's pods: " + r.reason,
			Count: 1, First: stamp(now), Last: stamp(now),
		}
		e.Metadata.Name = name
		e.About.Kind, e.About.Name, e.About.UID = "Node", r.Name, r.uid
		e.Source.Component, e.Source.Host = "plumbline", o.name
		if err := o.api.Create(ctx, "/api/v1/namespaces/default/events", e); err != nil && !errors.Is(err, kubeapi.Conflict) {
			return err
		}
		o.told[name] = now
	}
	return nil
}
