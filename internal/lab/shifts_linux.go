package lab

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A shift is the workloads' pods that run at one time, and the trials between them.
// In the prediction one stand-in plays every workload; here each gets a spare pod of its own.
type shift struct {
	seats  map[role]*fleet.Pod
	taken  map[*fleet.Pod]*cluster.Workload
	trials []*trial
	// backends has the port of the Services' addresses that leads to each pod's port.
	backends map[backend]uint16
}

// A role is a workload in the place of a stand-in.
type role struct {
	standIn  *fleet.Pod
	workload *cluster.Workload
}

type backend struct {
	to       netip.AddrPort
	protocol cluster.Protocol
}

const firstBackendPort = 61000 // above those that the kernel hands out

func newShift() *shift {
	return &shift{seats: map[role]*fleet.Pod{}, taken: map[*fleet.Pod]*cluster.Workload{}, backends: map[backend]uint16{}}
}

func sparesOf(n *fleet.Node) []*fleet.Pod {
	return slices.DeleteFunc(slices.Clone(n.Pods), func(p *fleet.Pod) bool { return !p.Spare })
}

func rolesOf(hosts ...fleet.Host) (roles []role) {
	for _, h := range hosts {
		if r := (role{h.Pod, h.Workload}); h.Pod != nil && h.Workload != nil && !slices.Contains(roles, r) {
			roles = append(roles, r)
		}
	}
	return roles
}

// seat finds pods for all the roles in the shift, or for none.
func (l *lab) seat(s *shift, roles []role) bool {
	var fresh []role
	for _, r := range roles {
		if s.seats[r] != nil {
			continue
		}
		free := slices.DeleteFunc(l.understudies(r.standIn), func(p *fleet.Pod) bool { return s.taken[p] != nil })
		if len(free) == 0 {
			for _, r := range fresh {
				delete(s.taken, s.seats[r])
				delete(s.seats, r)
			}
			return false
		}
		s.seats[r], s.taken[free[0]], fresh = free[0], r.workload, append(fresh, r)
	}
	return true
}

// understudies lists the spare pods on the stand-in's ENI and in its ranges or, if those are too few, all of its node's.
func (l *lab) understudies(standIn *fleet.Pod) []*fleet.Pod {
	all := sparesOf(standIn.Node)
	alike := slices.DeleteFunc(slices.Clone(all), func(p *fleet.Pod) bool {
		return !slices.EqualFunc(p.Addresses, standIn.Addresses, func(a, b netip.Addr) bool {
			apart := func(nic *fleet.NIC) bool {
				return prefixes.Contain(nic.Assigned, a) != prefixes.Contain(nic.Assigned, b)
			}
			return l.SamePart(a, b) && !slices.ContainsFunc(p.Node.NICs, apart)
		})
	})
	if len(alike) < fleet.PodsPerNode {
		return all
	}
	return alike
}

// schedule puts a connection into the first shift that has room, and predicts it again for the pods that it got.
func (l *lab) schedule(predicted reach.Trip) *trial {
	if predicted.Ports == (fleet.Ports{}) {
		t := &trial{predicted: predicted}
		l.shifts[0].trials = append(l.shifts[0].trials, t)
		return t
	}
	c := predicted.Conn
	roles := rolesOf(c.From, c.To)
	at := slices.IndexFunc(l.shifts, func(s *shift) bool { return l.seat(s, roles) })
	if at < 0 {
		at, l.shifts = len(l.shifts), append(l.shifts, newShift())
		l.seat(l.shifts[at], roles) // whyNoWorkload saw that there is room
	}
	s, family := l.shifts[at], cluster.FamilyOf(c.Dial.Addr())
	viaService := c.Dial.Port() != probePort
	if pod := s.seats[role{c.From.Pod, c.From.Workload}]; pod != nil {
		c.From.Pod = pod
	}
	if pod := s.seats[role{c.To.Pod, c.To.Workload}]; pod != nil && viaService {
		c.To.Pod, c.Dial = pod, netip.AddrPortFrom(c.Dial.Addr(), pod.ServicePort)
	} else if pod != nil {
		c.To.Pod, c.Dial = pod, netip.AddrPortFrom(pod.Addr(family), probePort)
	}
	t := &trial{predicted: l.world.Walk(c)}
	port := c.Ports.Number
	if viaService && c.Gap == fleet.NoGap {
		b := backend{netip.AddrPortFrom(c.To.Pod.Addr(family), port), c.Ports.Protocol}
		if s.backends[b] == 0 {
			s.backends[b] = uint16(firstBackendPort + len(s.backends))
		}
		port = s.backends[b]
	}
	t.predicted.Dial = netip.AddrPortFrom(c.Dial.Addr(), port)
	s.trials = append(s.trials, t)
	return t
}

// whyNoWorkload says why a connection of a flow that names a workload cannot be run, or nothing if it can.
func (l *lab) whyNoWorkload(flow fleet.Flow, t reach.Trip) string {
	switch {
	case t.Ports.Protocol == cluster.SCTP:
		return "the lab sends no SCTP"
	case flow.To.Kind == cluster.HostPortParty || flow.To.Kind == cluster.SelfParty:
		return "the lab maps no ports for workloads"
	case fleet.IsMetadata(t.Dial.Addr()):
		return "a policy may name the real metadata address, which the lab never dials"
	case !l.seat(newShift(), rolesOf(t.From, t.To)):
		return "a node has no addresses to spare for workloads"
	}
	for d, end := range map[cluster.Direction]fleet.Host{cluster.Outbound: t.From, cluster.Inbound: t.To} {
		if len(l.world.Access(end.Workload, d).Isolating) > 0 && end.Node.Pool.Pods.EnforcesPolicy() && !l.polices(end.Node) {
			return "Plumbline enforces no policy on a bridge or under Nomad"
		}
	}
	return ""
}

// hostOfShell finds the host of that name. A workload gets a pod in the first shift.
func (l *lab) hostOfShell(name string) (fleet.Host, error) {
	host, err := FindHost(l.Fleet, name)
	if err != nil || host.Workload == nil {
		return host, err
	}
	if !l.seat(l.shifts[0], rolesOf(host)) {
		return host, fmt.Errorf("%s has no address to spare for %s", host.Node.Name, name)
	}
	return fleet.PodHost(l.shifts[0].seats[role{host.Pod, host.Workload}]), nil
}
