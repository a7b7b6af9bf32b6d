package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/manifest"
	"github.com/plumbline-cni/plumbline/internal/convert/object"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/kernel/namespace"
	"github.com/plumbline-cni/plumbline/internal/kernel/nft"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// plainNamespace holds the pods that play no workload.
const plainNamespace = "plumbline-lab"

// A stage is what the lab keeps to run workloads.
type stage struct {
	world  *reach.World
	shifts []*shift
	// playing has the workload of each spare pod that is attached.
	playing map[*fleet.Pod]*cluster.Workload
	// objects are the user's Namespaces and NetworkPolicies, as they were written.
	objects []json.RawMessage
	ears    map[ear]bool
	// beforeProbes runs once the first shift is attached.
	beforeProbes func() error
}

// An ear is a port on which a namespace answers probes.
type ear struct {
	in       *namespace.Net
	protocol cluster.Protocol
	port     uint16
}

// polices reports whether the node runs the agent, to enforce policy. In another dataplane's place it does so only if there is any.
func (l *lab) polices(n *fleet.Node) bool {
	pods := &n.Pool.Pods
	return pods.EnforcesPolicy() && pods.Link.V == cluster.Routed && l.Cluster.Orchestrator.V == cluster.Kubernetes &&
		(pods.Dataplane.V.Profile().Ours || len(l.Cluster.Manifests.Policies) > 0)
}

// agentArgs are what the agent needs to enforce policy. On ENIs that are there from the start, it must leave the predicted addresses alone.
func (l *lab) agentArgs(n *fleet.Node) []string {
	switch {
	case !l.polices(n):
		return nil
	case n.Pool.Allocates() && !l.allocates(n):
		return []string{"--manifests", l.manifestsPath(), l.fixedENIsPath()}
	default:
		return []string{"--manifests", l.manifestsPath()}
	}
}

const fixedENIs = "apiVersion: plumbline/v1\nnodes: [{allocation: {enabled: false}}]\n"

func (l *lab) fixedENIsPath() string { return filepath.Join(l.dir, "fixed-enis.yaml") }

func (l *lab) manifestsPath() string { return filepath.Join(l.dir, "manifests.json") }

// keepObjects takes the Namespaces and NetworkPolicies out of the user's files, and gives the agents their first manifests.
func (l *lab) keepObjects(files []input.File) error {
	if err := os.WriteFile(l.fixedENIsPath(), []byte(fixedENIs), 0o600); err != nil {
		return err
	}
	if len(l.Cluster.Manifests.Policies) == 0 {
		return l.writeManifests()
	}
	roots, err := input.Objects(files)
	if err != nil {
		return err
	}
	for _, root := range roots {
		if manifest.Recognize(root) && (object.Is(root, "Namespace") || object.Is(root, "NetworkPolicy")) {
			l.objects = append(l.objects, root.JSON())
		}
	}
	return l.writeManifests()
}

// nameOf returns the namespace and name by which the agents know a pod.
func (l *lab) nameOf(pod *fleet.Pod) (namespace, name string) {
	name = fmt.Sprintf("pod-%d", pod.ServicePort)
	if w := l.playing[pod]; w != nil {
		return w.Namespace, "workload-" + name
	}
	return plainNamespace, name
}

// writeManifests tells the agents of every pod that is, or is about to be, attached.
func (l *lab) writeManifests() error {
	items := slices.Clone(l.objects)
	for _, n := range l.Nodes {
		for _, pod := range n.Pods {
			if pod.Spare && l.playing[pod] == nil {
				continue
			}
			item, err := json.Marshal(l.podObject(pod))
			if err != nil {
				return err
			}
			items = append(items, item)
		}
	}
	data, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
	if err == nil {
		err = os.WriteFile(l.manifestsPath()+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(l.manifestsPath()+".new", l.manifestsPath())
}

func (l *lab) podObject(pod *fleet.Pod) map[string]any {
	type fields = map[string]any
	namespace, name := l.nameOf(pod)
	metadata, ports, addresses := fields{"namespace": namespace, "name": name}, []fields{}, []fields{}
	if w := l.playing[pod]; w != nil {
		metadata["labels"] = w.Labels
		for _, p := range w.Ports {
			ports = append(ports, fields{"name": p.Name, "protocol": strings.ToUpper(string(p.Protocol)), "containerPort": p.Number})
		}
	}
	for _, f := range pod.Node.Pool.Pods.Families.Values() {
		addresses = append(addresses, fields{"ip": pod.Addr(f)})
	}
	return fields{
		"apiVersion": "v1", "kind": "Pod", "metadata": metadata,
		"spec": fields{"containers": []fields{{"name": "probe", "ports": ports}}}, "status": fields{"podIPs": addresses},
	}
}

// begin deletes the pods of the shift before, and attaches this one's. The agents run only for that, as their rules stay.
func (l *lab) begin(s *shift) error {
	if len(s.taken) > 0 {
		l.sayf("attaching workloads' pods (%d)", len(s.taken))
	}
	if err := eachNode(l.Nodes, func(n *fleet.Node) error { return l.forPlaying(n, l.detach) }); err != nil {
		return err
	}
	l.playing = s.taken
	for pod := range l.playing {
		if l.pods[pod] != nil {
			continue
		}
		var err error
		if l.pods[pod], err = namespace.NewBare(l.nextPath()); err == nil {
			err = answerProbes(l.pods[pod], fleet.PodHost(pod), nil)
		}
		if err != nil {
			return forbiddenIfDenied(err)
		}
	}
	if err := l.writeManifests(); err != nil {
		return err
	}
	return errors.Join(eachNode(l.Nodes, l.attachPlaying), l.addBackends(s), l.openPorts(s))
}

// attachPlaying attaches a node's share of the workloads' pods.
func (l *lab) attachPlaying(n *fleet.Node) error {
	attach := func() error { return l.forPlaying(n, l.attach) }
	if l.polices(n) && slices.ContainsFunc(n.Pods, func(pod *fleet.Pod) bool { return l.playing[pod] != nil }) {
		return l.withAgent(n, attach)
	}
	return attach()
}

func (l *lab) forPlaying(n *fleet.Node, call func(libcni.CNI, *libcni.NetworkConfigList, *fleet.Pod, string) error) error {
	return l.forPods(n, func(pod *fleet.Pod) bool { return l.playing[pod] != nil }, call)
}

func (l *lab) detach(runtime libcni.CNI, list *libcni.NetworkConfigList, pod *fleet.Pod, id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	conf := &libcni.RuntimeConf{ContainerID: id, NetNS: l.pods[pod].Path(), IfName: "eth0"}
	return l.nodes[pod.Node].Do(func() error { return runtime.DelNetworkList(ctx, list, conf) })
}

// addBackends makes the Services lead to the shift's pods, on their real ports.
func (l *lab) addBackends(s *shift) error {
	var rules []nft.Rule
	for b, port := range s.backends {
		for _, a := range l.ServiceIPs() {
			if a.Is4() == b.to.Addr().Is4() {
				protocol := map[cluster.Protocol]nft.Value{cluster.TCP: nft.TCP, cluster.UDP: nft.UDP}[b.protocol]
				rules = append(rules, nft.Rule{nft.To(prefixes.Single(a)), nft.Protocol.Is(protocol), nft.DestPort.Is(nft.Port(port)), nft.DNATPort(b.to)})
			}
		}
	}
	if len(rules) == 0 {
		return nil
	}
	table := nft.Table{Family: nft.Inet, Name: "lab_workloads", Chains: []nft.Chain{
		hooked("from_pods", nft.NAT, nft.Prerouting, nft.DstNAT, rules...),
		hooked("from_node", nft.NAT, nft.Output, nft.DstNAT, rules...),
	}}
	return eachNode(l.Nodes, func(n *fleet.Node) error { return l.nodes[n].Do(func() error { return nft.Apply(table) }) })
}

// openPorts has the far ends listen on the shift's ports, also where a drop is predicted: the silence must be the network's.
func (l *lab) openPorts(s *shift) error {
	for _, t := range s.trials {
		p := t.predicted
		if p.Ports == (fleet.Ports{}) || p.Ports.Protocol == cluster.TCP && p.Ports.Number == probePort {
			continue
		}
		hosts := l.answering
		if pod := p.To.Pod; pod != nil {
			hosts = []answerer{{l.pods[pod], fleet.PodHost(pod)}}
		} else if pod := p.Receiver.Pod; pod != nil {
			hosts = []answerer{{l.pods[pod], fleet.PodHost(pod)}}
		}
		for _, h := range hosts {
			e := ear{h.in, p.Ports.Protocol, p.Ports.Number}
			if l.ears[e] {
				continue
			}
			l.ears[e] = true
			var err error
			if e.protocol == cluster.UDP {
				err = answerDatagrams(h.in, h.as, e.port)
			} else {
				err = answerOn(h.in, h.as, e.port, nil)
			}
			if err != nil && !errors.Is(err, unix.EADDRINUSE) { // a node's tunnel has a port of its own
				return fmt.Errorf("listen on %s at the lab's %s: %w", p.Ports, h.as, err)
			}
		}
	}
	return nil
}

// describe tells what a shell's user may want to call.
func (l *lab) describe(pod *fleet.Pod) string {
	if w := l.playing[pod]; w != nil {
		return fmt.Sprintf("%q %v, a pod of %q", pod.Name, pod.Addresses, w)
	}
	return fmt.Sprintf("%q %v, mapped to port %d", pod.Name, pod.Addresses, pod.HostPort)
}
