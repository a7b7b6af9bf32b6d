package lab

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// All of the lab's files are in memory, under its own /run.
const (
	rootDir = "/run/lab"
	binDir  = rootDir + "/bin"
)

const probePort = fleet.Port

type lab struct {
	*fleet.Fleet
	builder
	stage
	predictions []reach.Answer
	// faulty is set if the check found anything wrong.
	faulty   bool
	progress io.Writer
	// inputs are the arguments that name the nodes' files.
	inputs []string
	ec2    ec2

	fabric  *space
	bridges map[*cluster.Subnet]port
	// nics has the node's end of each interface's cable, and plugs the fabric's.
	nics, plugs map[*fleet.NIC]port
	nodes       map[*fleet.Node]*space
	pods        map[*fleet.Pod]*namespace.Net

	internet, controlPlane, endpoints *space
	peers                             map[string]*space
	// inFabric lists the addresses of the control plane and the interface endpoints.
	inFabric []netip.Addr
}

// build makes the network, with nodes that have only booted and pods that have no interface yet.
// Only nodes that allocate are set up already, and have their pods.
func build(request Request, dir string, progress io.Writer) (*lab, error) {
	c, err := input.Load(request.Files)
	if err != nil {
		return nil, err
	}
	world, err := predict(c, request.PodsPerNode)
	if err != nil {
		return nil, err
	}
	checked := check.Run(world)
	l := &lab{
		builder: builder{dir: dir}, Fleet: world.Fleet, predictions: withMatrix(world, checked.Flows), faulty: checked.Has(check.Warning), progress: progress,
		bridges: map[*cluster.Subnet]port{}, nics: map[*fleet.NIC]port{}, plugs: map[*fleet.NIC]port{}, nodes: map[*fleet.Node]*space{},
		pods: map[*fleet.Pod]*namespace.Net{}, peers: map[string]*space{},
		stage: stage{world: world, shifts: []*shift{newShift()}, ears: map[ear]bool{}, beforeProbes: func() error { return nil }},
	}
	l.sayf("building the network (provider: %s, subnets: %d, nodes: %d)", c.Network.Provider.V, len(c.Network.Subnets), len(l.Nodes))
	l.buildFabric()
	for _, n := range l.Nodes {
		l.buildNode(n)
	}
	l.serveMetadata()
	if l.err != nil {
		return nil, forbiddenIfDenied(l.err)
	}
	for _, n := range l.Nodes {
		for _, pod := range n.Pods {
			if pod.Spare {
				continue
			}
			if l.pods[pod], err = namespace.NewBare(l.nextPath()); err == nil {
				err = answerProbes(l.pods[pod], fleet.PodHost(pod), nil)
			}
			if err != nil {
				return nil, forbiddenIfDenied(err)
			}
		}
	}
	if l.inputs, err = l.writeInputs(request.Files); err != nil {
		return nil, fmt.Errorf("write the nodes' files: %w", err)
	}
	// The rest depends on where each pod's address is.
	if err := l.allocate(); err != nil {
		return nil, err
	}
	for _, n := range l.Nodes {
		l.addServices(n, l.nodes[n])
	}
	l.buildOutside()
	l.wireSubnets()
	if l.err != nil {
		return nil, forbiddenIfDenied(l.err)
	}
	return l, nil
}

func (l *lab) sayf(format string, args ...any) {
	fmt.Fprintf(l.progress, "lab: "+format+"\n", args...)
}

// spaceOf returns the namespace from which a host sends.
func (l *lab) spaceOf(h fleet.Host) *namespace.Net {
	switch h.Kind {
	case cluster.PodParty:
		return l.pods[h.Pod]
	case cluster.NodeParty:
		return l.nodes[h.Node].Net
	case cluster.PeerParty:
		return l.peers[h.Name].Net
	case cluster.ControlPlaneParty:
		return l.controlPlane.Net
	default:
		return l.internet.Net
	}
}

// outsideAddresses lists, each once, the addresses outside the nodes that some connection uses.
func (l *lab) outsideAddresses() []netip.Addr {
	var list []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, answer := range l.predictions {
		for _, trip := range answer.Trips {
			for _, a := range []netip.Addr{trip.From.Addr, trip.To.Addr} {
				if a.IsValid() && !seen[a] && !fleet.IsMetadata(a) {
					seen[a], list = true, append(list, a)
				}
			}
		}
	}
	return list
}
