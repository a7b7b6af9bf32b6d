package fix

import (
	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/reach"
)

// A strategy is one way to cure findings. It returns a fixed few variants, of
// which the first that passes its trial is offered, or none where it doesn't apply.
type strategy func(*scope) []*proposal

// strategies lists the ways to cure a finding, the least invasive first: a
// setting on the nodes, then a change to the network, then giving a flow up.
func strategies(id check.ID) []strategy {
	return map[check.ID][]strategy{
		check.ID(reach.AsymmetricPath):    {spareTowards, masqueradeOff},
		check.ID(reach.HairpinOff):        {hairpinOn, declareClosed},
		check.ID(reach.IsolatedInterface): {pinNodeIP},
		check.ID(reach.MetadataClosed):    {openMetadata},
		check.ID(reach.NATSkipsSource):    {masqueradeOn, servePods, endpointsOnly},
		check.ID(reach.NoPodRoute):        {tunnel, routePods, declareClosed},
		check.ID(reach.NoPublicAddress):   {masqueradeOn, publicIPs, useNAT, endpointsOnly},
		check.ID(reach.NoReturnRoute):     {masqueradeTowards, masqueradeOn, routePods},
		check.ID(reach.NoRoute):           {masqueradeOn, routeToPeers, addEndpoints, useNAT, declareClosed},
		check.ID(reach.PeerCannotAnswer):  {masqueradeTowards, routeBack},
		check.ID(reach.SourceDestCheck):   {masqueradeOn, liftSourceCheck, tunnel},
		check.ID(reach.WrongDNS):          {discoverDNS, tellDNS},

		check.ID(reach.DNSUnknown):        {discoverDNS},
		check.ID(reach.EgressUnknown):     {stateNAT, stateGateway},
		check.ID(reach.FabricUnknown):     {tunnel, stateRoutes},
		check.ID(reach.InterfaceUnknown):  {pinNodeIP},
		check.ID(reach.NATSourcesUnknown): {stateNATSources},
		check.ID(reach.PeerRoutesUnknown): {masqueradeTowards, stateRoutesBack},

		check.UnexpectedSource: {masqueradeTowards, spareTowards, masqueradeOn, masqueradeOff, hideBehindNAT},

		check.AliasOverlapsServices: {moveRange},
		check.CNIConflict:           {shareNode, removeCompanion},
		check.DNS64WithoutNAT64:     {addNAT64, dropDNS64},
		check.FamiliesGuessed:       {stateFamilies},
		check.MaxPodsTooHigh:        {lowerMaxPods, delegatePrefixes},
		check.MTUDoesNotFit:         {lowerMTU},
		check.NodeIPUnpinned:        {pinNodeIP},
		check.OnlyNodesReach:        {ipv4Egress},
		check.PodsOverlapNodes:      {moveRange},
		check.PrefixesRequired:      {delegatePrefixes},
		check.RangeOverlap:          {moveRange},
		check.TooFewBlocks:          {shrinkBlocks, enlargeRange},

		check.ID(cluster.BPFMasqueradeConflict): {dropIptablesKeys, bpfOff},
		check.ID(cluster.BPFMasqueradeIdle):     {bpfOff},
		check.ID(cluster.MasqAgentWithoutBPF):   {bpfOn, masqAgentOff},
		check.ID(cluster.MasqInterfacesMissing): {nameInterfaces, bpfOn},
		check.ID(cluster.NativeRangeMissing):    {nameNativeRange},
		check.ID(cluster.NativeRangeOutsideVPC): {nameNativeRange},
		check.ID(cluster.NodePortMissing):       {bpfOn, bpfOff},
	}[id]
}
