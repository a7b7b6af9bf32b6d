package discover

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// Access says how the cluster may be asked. Its zero value asks nothing.
type Access struct {
	Kubeconfig string
	// ClusterName is an EKS cluster's. Where Endpoint or CA is missing, EKS tells them.
	ClusterName string
	// ClusterID stands for the name in the token of a local cluster on an Outpost.
	ClusterID string
	Endpoint  string
	CA        []byte // PEM
	Region    string
	// Attempts limits the calls of DescribeCluster that fail. At zero, only the deadline does.
	Attempts int
}

// Any reports whether there is a cluster to ask.
func (a *Access) Any() bool { return a.Kubeconfig != "" || a.ClusterName != "" || a.Endpoint != "" }

// DecodeCA reads certificates in PEM in base64, the form in which EKS hands its CA out.
func DecodeCA(text, source string) ([]byte, error) {
	ca, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil || !x509.NewCertPool().AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s is not a PEM certificate in base64\n\tgive the cluster's certificateAuthority.data whole", source)
	}
	return ca, nil
}

// DefaultTimeout bounds [Find] unless its question says otherwise.
const DefaultTimeout = 30 * time.Second

// A Question holds what the user gave, and the ways to find the rest.
type Question struct {
	Access
	Timeout time.Duration
	Given   Settings
	// NeedsRange, if set, tells whether the service range of a cluster of that family is worth a call to EKS.
	NeedsRange func(cluster.Family) bool

	provider cluster.Provider
	// families are the pods', if a file tells them.
	families []cluster.Family
	// pool is zero without a file.
	pool     cluster.Pool
	localDNS []netip.Addr
	place    placement
}

// Describe adds what the files say of the node's pool; c is d resolved. What was given before wins.
func (q *Question) Describe(d cluster.Description, c *cluster.Cluster, pool *cluster.Pool) {
	q.pool, q.localDNS = *pool, c.Services.NodeLocalDNS.Values()
	if provider := c.Network.Provider; provider.Origin == cluster.Written || provider.V.IsCloud() {
		q.provider = provider.V
	}
	q.impliedFamily()
	q.Given.ServiceCIDRs.Or(fromFile(c.Services.CIDRs))
	q.Given.ClusterDNS.Or(fromFile(pool.ClusterDNS))
	// Resolved, this would be the checker's convention, which a node does not go by.
	q.Given.ClusterDNS.Or(fromFile(cluster.Merge(d).Services.DNS))
	if pool.MaxPods.Origin == cluster.Written {
		q.Given.MaxPods.Or(Found[int]{pool.MaxPods.V, placeOf(pool.MaxPods.Source)})
	}
	pods := &pool.Pods
	podRanges := stated(pods.CIDRs)
	// Otherwise they are the checker's guess, from the subnets.
	if told := pods.Families.Origin == cluster.Written || len(podRanges)+len(c.Services.CIDRs.Items) > 0; told && len(pods.Families.Items) > 0 {
		q.families = pods.Families.Values()
		q.Given.IPFamily.Or(Found[cluster.Family]{q.families[0], placeOf(pods.Families.Source)})
	}

	q.place = placement{Hints: HintsFor(c, pool), want: pool.NodeIP, pods: podRanges}
	q.place.others = slices.Concat(pool.LocalRanges.Values(), prefixes.Singles(q.localDNS))
	for _, nic := range pool.Interfaces {
		if nic.CIDR.IsSet() {
			q.place.further = append(q.place.further, nic.CIDR.V)
		} else if subnet := c.Subnet(nic.Subnet.V); subnet != nil {
			q.place.further = append(q.place.further, stated(subnet.CIDRs)...)
		}
	}
}

// KnownAs gives the addresses by which the other nodes know this one, which settle a choice.
func (q *Question) KnownAs(addrs []netip.Addr) { q.place.listed = addrs }

// HintsFor tells how a node of the pool knows its primary link.
func HintsFor(c *cluster.Cluster, pool *cluster.Pool) Hints {
	var hints Hints
	for _, name := range pool.Subnets.Values() {
		hints.Subnets = append(hints.Subnets, stated(c.Subnet(name).CIDRs)...)
	}
	for _, nic := range pool.Interfaces {
		hints.Further = append(hints.Further, nic.Name.V)
	}
	return hints
}

func (q *Question) impliedFamily() {
	if ranges := q.Given.ServiceCIDRs; ranges.Known() {
		q.Given.IPFamily.Or(Found[cluster.Family]{cluster.FamilyOf(ranges.Value[0].Addr()), ranges.Source})
	}
}

// stated leaves out the ranges that only stand in for unknown ones.
func stated(ranges cluster.List[netip.Prefix]) []netip.Prefix {
	ranges.Items = keep(ranges.Items, func(p cluster.Value[netip.Prefix]) bool { return p.Origin != cluster.Assumed })
	return ranges.Values()
}

func fromFile[T any](list cluster.List[T]) Found[[]T] {
	if len(list.Items) == 0 {
		return Found[[]T]{}
	}
	return Found[[]T]{list.Values(), placeOf(list.Source)}
}

func placeOf(source cluster.Source) string {
	return source.Pos.Or(cluster.Pos{File: "the spec"}).String()
}
