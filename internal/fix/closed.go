package fix

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
)

// declareClosed gives flows up. It is never offered for those without which a cluster is of no use.
func declareClosed(s *scope) []*proposal {
	if slices.ContainsFunc(s.flows, func(f fleet.Flow) bool { return !dispensable(f) }) {
		return nil
	}
	p := s.propose()
	s.close(p, s.flows)
	p.say("declare %s closed%s, if nothing needs it", abridge(s.flows), s.inPools(s.pools))
	return p.alone()
}

func dispensable(f fleet.Flow) bool {
	webhooks := f.From.Kind == cluster.ControlPlaneParty && f.To.Kind == cluster.PodParty
	return webhooks || slices.Contains([]cluster.PartyKind{cluster.SelfParty, cluster.InternetParty, cluster.PeerParty}, f.To.Kind)
}

// close declares the flows dropped, for the scope's pools alone where others get through.
func (s *scope) close(p *proposal, flows []fleet.Flow) {
	for _, flow := range flows {
		senders := []cluster.Party{flow.From}
		if flow.From == (cluster.Party{Kind: cluster.PodParty}) && len(s.pools) < len(s.Nodes) {
			senders = nil
			for _, pool := range s.pools {
				senders = append(senders, cluster.Party{Kind: cluster.PodParty, Pool: pool.Name.V})
			}
		}
		for _, from := range senders {
			entry := p.patch.add("expect").set("from", from).set("to", flow.To).set("family", flow.Family)
			if flow.Port != 0 {
				entry.set("port", flow.Port)
			}
			if flow.Protocol != "" {
				entry.set("protocol", flow.Protocol)
			}
			entry.set("verdict", cluster.Dropped)
		}
	}
}

// services lists the cloud services that the scope's flows go to.
func (s *scope) services() []string {
	var names []string
	for _, flow := range s.flows {
		if flow.To.Kind == cluster.CloudParty && !slices.Contains(names, flow.To.Name) {
			names = append(names, flow.To.Name)
		}
	}
	return names
}

// reachPrivately adds an endpoint for each service, or opens the one that there is to the scope's subnets.
func (s *scope) reachPrivately(p *proposal, services []string) {
	for _, name := range services {
		entry := p.network().named("endpoints", name)
		if have := s.Endpoint(name); have != nil {
			subnets := have.Subnets.Values()
			for _, subnet := range s.exits() {
				if !slices.Contains(subnets, subnet.Name.V) {
					subnets = append(subnets, subnet.Name.V)
				}
			}
			entry.set("subnets", subnets)
		}
	}
	if len(services) > 0 {
		p.say("add endpoints for the cloud services that pods use (%s)", abridge(services))
		p.kopsLacks("endpoints")
	}
}

func addEndpoints(s *scope) []*proposal {
	p := s.propose()
	if s.Network.Provider.V.IsCloud() {
		s.reachPrivately(p, s.services())
	}
	return p.alone()
}

func endpointsOnly(s *scope) []*proposal {
	internet := only(s.flows, func(f fleet.Flow) bool { return f.To.Kind == cluster.InternetParty })
	if len(internet) == 0 {
		return addEndpoints(s)
	}
	p, services := s.propose(), s.services()
	// Pods that name no service still need the one that their credentials come from.
	usual := map[cluster.Provider]string{cluster.AWS: "sts", cluster.GCP: "googleapis"}[s.Network.Provider.V]
	if usual != "" && s.Endpoint(usual) == nil && !slices.Contains(services, usual) {
		services = append(services, usual)
	}
	s.reachPrivately(p, services)
	s.close(p, internet)
	if len(services) == 0 && len(s.Network.Endpoints) > 0 {
		p.say("keep to the endpoints")
	}
	p.say("declare the internet closed to pods%s", s.inPools(s.pools))
	return p.alone()
}
