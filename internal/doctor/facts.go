//go:build linux

package doctor

import (
	"net/netip"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/discover"
	"github.com/plumbline-cni/plumbline/internal/host"
	"github.com/plumbline-cni/plumbline/internal/ipam/hostlocal"
	"github.com/plumbline-cni/plumbline/internal/kernel/netfilter"
	"github.com/plumbline-cni/plumbline/internal/kernel/rtnl"
	"github.com/plumbline-cni/plumbline/internal/kernel/sysctl"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

// facts are all that was read of a node. What could not be read is zero, and has a gap.
type facts struct {
	settled

	links  []*link
	routes []route
	rules  []plan.Rule
	// sysctls has the settings that the judges ask for, if the kernel has them.
	sysctls map[sysctl.Key]string
	// peersRead means that a veth without a peer really has none.
	peersRead bool
	tables    []*netfilter.Table

	// ours is Plumbline's own state, and lacking what the kernel lacks of it besides its damage.
	ours    host.View
	lacking []string

	confDirs []confDir
	binDirs  []string
	// unusable says what is wrong with each plugin that is named and cannot be run.
	unusable map[string]string
	stores   []store

	gaps []gap
}

// settled is what takes long to find, and that no pod's coming or going changes.
type settled struct {
	kernel kernelBuild
	// told is nil without a kubelet, and discovered if there was nothing to hold against it.
	told       *discover.Settings
	discovered *discover.Answer

	// spec is nil if none was given, and pool if the node's is not known.
	spec *cluster.Cluster
	pool *cluster.Pool
	// want is the plan that the spec gives this node, wantFile its CNI file, and refusal the reason why there is none.
	want     *plan.Node
	wantFile []byte
	refusal  error
	// hasMembers means that want has the ways to the other nodes.
	hasMembers bool
}

// A gap is something that could not be read.
type gap struct {
	what string
	err  error
}

// The gaps that judges ask about.
const (
	ourState = "Plumbline's plans and leases"
	cniFiles = "the CNI files"
)

type link struct {
	netfilter.Link
	// kind is the kernel's word, such as "veth".
	kind      string
	mtu       int
	master    *link
	addresses []netip.Prefix // without link-local ones
	// peer is set for a veth into another namespace.
	peer    *rtnl.Peer
	hairpin bool
	// filters is a bridge's own switch for netfilter.
	filters map[cluster.Family]bool
	// A tunnel has an overhead, and may name the link that carries it.
	overhead int
	underlay *link
}

// A route leads to a link. Those that reject are left out.
type route struct {
	table, metric, mtu int
	to                 netip.Prefix
	link               *link
	viaGateway         bool
}

// A confDir is a runtime's directory of CNI files.
type confDir struct {
	path string
	// nomad means that every file counts, and not just the first.
	nomad bool
	files []confFile // by name
}

// A store is a directory of host-local's.
type store struct {
	network, dir string
	owners       map[netip.Addr]hostlocal.Owner
}

// A kernelBuild is what the running kernel was made with.
type kernelBuild struct {
	release string
	// config is nil if it is nowhere to be read. Its keys lack CONFIG_.
	config     map[string]string
	configPath string
	// installed and loaded name modules. installed is nil if it is not known.
	installed, loaded map[string]bool
	// locked means that no further module can be loaded.
	locked bool
}
