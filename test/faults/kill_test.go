//go:build linux

package faults_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/plumbline-cni/plumbline/internal/ipam"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

type verb string

const (
	add verb = "ADD"
	del verb = "DEL"
)

// A landing is where a kill fell: before which kind of step, and what the pod had by then.
type landing struct {
	verb        verb
	before      string
	lease, link bool
}

// A storm is several runtimes' workers at once, whose calls are killed at random.
type storm struct {
	*node
	cache string
	// length is how many steps a call takes.
	length map[verb]int

	mu       sync.Mutex
	holders  map[netip.Addr]*pod
	landings map[landing]int
}

// call kills it after so many steps, unless that is negative.
func (s *storm) call(v verb, p *pod, allowed int) (*killer, error) {
	k := &killer{DefaultExec: invoke.DefaultExec{RawExec: &invoke.RawExec{}}, host: s.Host, allowed: allowed}
	plain, network := p.network, *p.network
	defer func() { p.network = plain }()
	network.CNI = libcni.NewCNIConfigWithCacheDir(network.CNI.Path, s.cache, k)
	if p.network = &network; v == add {
		return k, p.add()
	}
	return k, p.del()
}

// work takes its pods through their lives. After a kill, a runtime may send either verb next.
func (s *storm) work(random *rand.Rand, pods []*pod, calls int) (running []*pod, err error) {
	const gone, runs, inDoubt = 0, 1, 2
	state := map[*pod]int{}
	for i := range calls {
		p, v, allowed := pods[random.IntN(len(pods))], del, -1
		if state[p] == gone {
			p.conf.ContainerID = fmt.Sprint(p.Name(), "-", i)
		}
		if state[p] == gone || random.IntN(5) == 0 {
			v = add
		}
		if share := random.Float64(); random.IntN(5) < 3 {
			allowed = int(share * float64(s.length[v]))
		}
		if v == del {
			s.forget(p)
		}
		had := p.addrs
		k, err := s.call(v, p, allowed)
		switch {
		case errors.Is(err, errKilled):
			state[p], err = inDoubt, s.note(v, k.before, p)
		case err != nil:
		case v == del:
			state[p] = gone
		case had != nil && !slices.Equal(had, p.addrs):
			err = fmt.Errorf("it had %s, and now has %s", had, p.addrs)
		default:
			state[p], err = runs, s.claim(p)
		}
		if err != nil {
			return nil, fmt.Errorf("%s of %s: %w", v, p.conf.ContainerID, err)
		}
	}
	return slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return state[p] != runs }), nil
}

func (s *storm) forget(p *pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.holders, func(_ netip.Addr, holder *pod) bool { return holder == p })
	p.addrs = nil
}

// claim checks that the pod has the addresses that it was told, no others, and none of another's.
func (s *storm) claim(p *pod) error {
	var has []netip.Addr
	err := p.Do(func() error {
		list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
		for _, addr := range list {
			if a, _ := netipx.FromStdIP(addr.IP); a.IsGlobalUnicast() {
				has = append(has, a)
			}
		}
		return err
	})
	if err != nil || !slices.Equal(has, p.addrs) {
		return errors.Join(fmt.Errorf("it was told %s, and has %s", p.addrs, has), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range has {
		if other := s.holders[a]; other != nil && other != p {
			return fmt.Errorf("%s is also the address of %s", a, other.Name())
		}
		s.holders[a] = p
	}
	return nil
}

func (s *storm) note(v verb, before string, p *pod) error {
	key := ipam.Attachment{Config: p.network.List.Name, Container: p.conf.ContainerID, Interface: "eth0"}.Key()
	_, noLease := os.Stat(s.path("run/leases/" + key + ".json"))
	return p.Do(func() error {
		_, noLink := netlink.LinkByName("eth0")
		s.mu.Lock()
		defer s.mu.Unlock()
		s.landings[landing{v, before, noLease == nil, noLink == nil}]++
		return nil
	})
}

func (s *storm) wantLandings(stages []landing) {
	s.t.Helper()
	for _, stage := range stages {
		if s.landings[stage] == 0 {
			s.t.Errorf("no kill landed at %+v", stage)
		}
	}
}

func TestCallsKilledAtRandomDoubleNoAddressAndLeaveNothing(t *testing.T) {
	for name, c := range map[string]struct {
		calls   int
		network func(*node) *sandbox.Runtime
		// stages are only the long ones, which chance cannot miss.
		stages []landing
	}{
		"managed": {1000, (*node).managed, []landing{
			{add, "netlink", false, false}, {add, "symlink", false, false}, {add, "netlink", true, true},
			{del, "unlink", true, true}, {del, "unlink", false, true},
		}},
		"a fresh bridge": {160, func(n *node) *sandbox.Runtime { return n.standalone(88, "bridge") }, []landing{{add, "netlink", true, true}}},
		"the drop-in":    {160, (*node).dropIn, []landing{{add, "netlink", true, true}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			twin := &storm{node: newNode(t), cache: t.TempDir()}
			s := &storm{node: newNode(t), cache: t.TempDir(), length: map[verb]int{}, holders: map[netip.Addr]*pod{}, landings: map[landing]int{}}
			sample := twin.pod(c.network(twin.node))
			for _, v := range []verb{add, del, add, del} {
				k, err := twin.call(v, sample, -1)
				must(t, err)
				s.length[v] = k.taken
			}

			const workers, each = 8, 3
			network, pods := c.network(s.node), make([]*pod, workers*each)
			for i := range pods {
				pods[i] = s.pod(network)
			}
			running, errs := make([][]*pod, workers), make([]error, workers)
			var group sync.WaitGroup
			for i := range workers {
				group.Go(func() {
					running[i], errs[i] = s.work(rand.New(rand.NewPCG(1, uint64(i))), pods[i*each:][:each], c.calls/workers)
				})
			}
			group.Wait()
			must(t, errors.Join(errs...))

			var tally []string
			for at, count := range s.landings {
				tally = append(tally, fmt.Sprintf("%+v: %d", at, count))
			}
			t.Logf("in calls of %v steps, the kills landed:\n%s", s.length, strings.Join(slices.Sorted(slices.Values(tally)), "\n"))
			s.wantLandings(c.stages)
			must(t, s.serving(slices.Concat(running...)...))
			together(t, pods, func(p *pod) error { _, err := s.call(del, p, -1); return err })
			s.wantHoldings(twin.holdings())
		})
	}
}

// The storm's next call tidies up after any other, which would hide what a DEL alone misses.
func TestOneDelClearsUpAfterAKillAtAnyStep(t *testing.T) {
	t.Parallel()
	s := &storm{node: newNode(t), cache: t.TempDir(), landings: map[landing]int{}}
	p := s.start(s.managed())
	must(t, p.del())
	clean := s.holdings()
	for _, v := range []verb{add, del} {
		for allowed, killed := 0, true; killed && !t.Failed(); allowed++ {
			if v == del {
				must(t, p.add())
			}
			k, err := s.call(v, p, allowed)
			if killed = errors.Is(err, errKilled); killed {
				err = s.note(v, k.before, p)
			}
			must(t, err)
			must(t, p.del())
			if k.before != "netlink" { // the storm has those, which are most
				s.wantHoldings(clean)
			}
		}
	}
	s.wantLandings([]landing{
		{add, "netlink", false, false}, {add, "symlink", false, false}, {add, "write", false, false}, {add, "rename", false, false},
		{add, "netlink", true, false}, {add, "netlink", true, true}, {add, "write", true, true},
		{del, "netlink", true, true}, {del, "unlink", true, true}, {del, "unlink", false, true}, {del, "netlink", false, true},
	})
}

func TestNodeUpKilledWhileItChangesThePlan(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	p := n.start(n.managed())
	up := func(allowed int) *killer {
		k := &killer{host: n.Host, allowed: allowed}
		if _, err := k.run(n.upCommand().Args, os.Environ(), nil); !errors.Is(err, errKilled) {
			must(t, err)
		}
		return k
	}
	n.describe("routing: direct")
	length, want := up(-1).taken, n.holdings()
	// The files are written last.
	for allowed := length - 1; allowed > 0 && !t.Failed(); allowed -= 1 + (length-allowed)/3 {
		n.describe("routing: tunnel")
		up(-1)
		n.describe("routing: direct")
		up(allowed)
		must(t, p.check())
		must(t, n.serving(p))
		up(-1)
		n.wantHoldings(want)
	}
}

// Nomad repeats an ADD whose answer it has lost, with no DEL between.
func TestAnAddThatIsRepeatedChangesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for _, network := range []*sandbox.Runtime{n.managed(), n.standalone(88, "bridge"), n.dropIn()} {
		p := n.start(network)
		n.wantUntouched(func() { must(t, p.add()) })
		must(t, n.serving(p))
	}
}
