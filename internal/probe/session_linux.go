package probe

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cnicall"
)

// A session is one probe, from its first ADD to its last DEL.
type session struct {
	Request
	yard    *yard
	network *network
	judge   *judge

	pod, neighbor *pod
	// noNeighbor says why there is no second pod to try.
	noNeighbor    string
	nodeAddresses []netip.Addr
	closers       []io.Closer
}

// work returns what was found on the way even with an error, which means that the probe could not be made.
func work(ctx context.Context, r Request) (out Report, err error) {
	y, err := openYard(ctx, r.RunDir)
	if err != nil {
		return out, err
	}
	defer y.close()
	s := &session{Request: r, yard: y, judge: &judge{}}
	s.judge.leftBehind(y.reclaim()...)
	defer func() {
		s.end()
		out.Findings = s.judge.findings
	}()
	if s.network, err = findNetwork(r.ConfDirs, r.Network); err != nil {
		return out, err
	}
	if err := s.network.admits(r.As); err != nil {
		return out, err
	}
	s.judge.file, s.judge.policy, s.judge.hairpin = s.network.path, s.network.policy, cmp.Or(r.Hairpin, s.network.hairpin)
	result, err := s.run(ctx)
	if err == nil {
		out.Result = result
	}
	return out, err
}

func (s *session) run(ctx context.Context) (_ *Result, err error) {
	result := &Result{Network: s.network.Name, File: s.network.path, Pod: []netip.Addr{}, Neighbor: []netip.Addr{}, Flows: []Flow{}}
	if err := s.network.findPlugins(s.BinDirs); err != nil {
		s.judge.noPod(err)
		return result, nil
	}
	var ports []cnicall.PortMapping
	if s.network.mapsPorts() {
		port, holder, err := reservePort()
		if err != nil {
			return nil, err
		}
		s.closers, ports = append(s.closers, holder), []cnicall.PortMapping{{HostPort: port, ContainerPort: podPort, Protocol: "tcp"}}
	}
	var as [2]PodName
	copy(as[:], s.As)
	if s.pod, err = s.newPod(ctx, as[0], ports...); err != nil {
		return nil, err
	}
	if err := s.yard.attach(s.pod, s.network); err != nil {
		s.judge.noPod(err)
		return result, ctx.Err()
	}
	result.Pod = s.pod.addresses
	if len(s.As) == 1 {
		s.noNeighbor = "a neighbor needs a second --as-pod"
	} else if s.neighbor, err = s.newPod(ctx, as[1]); err != nil {
		return nil, err
	} else if err := s.yard.attach(s.neighbor, s.network); err != nil {
		s.judge.noNeighbor(err)
		s.noNeighbor = "the second pod could not be attached"
	} else {
		result.Neighbor = s.neighbor.addresses
	}
	if result.Flows, err = s.tryFlows(ctx); err != nil {
		return nil, err
	}
	s.judge.flows(result.Flows)
	return result, nil
}

func (s *session) newPod(ctx context.Context, as PodName, ports ...cnicall.PortMapping) (*pod, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return s.yard.newPod(s.network, s.BinDirs, as, ports...)
}

// end deletes the pods, also those whose ADD failed. The mapped port stays reserved until it is unmapped.
func (s *session) end() {
	for _, p := range []*pod{s.neighbor, s.pod} {
		if p != nil {
			s.judge.leftBehind(s.yard.remove(p))
		}
	}
	for _, c := range slices.Backward(s.closers) {
		_ = c.Close() // none has data to lose
	}
}
