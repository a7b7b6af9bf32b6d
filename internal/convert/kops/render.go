package kops

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const target = "kops"

// Targets lists what the package renders.
func Targets() []convert.Target {
	return []convert.Target{{
		Name: target, Summary: "the network's part of a kOps manifest: a Cluster and its InstanceGroups", Render: render,
		Dataplanes: []cluster.Dataplane{cluster.Cilium, cluster.AmazonVPC, cluster.Kubenet, cluster.Calico},
	}}
}

// A writer makes a manifest of a cluster. It writes v1alpha2, as kOps does.
type writer struct {
	convert.Limits
	cluster *cluster.Cluster
	pools   []*cluster.Pool
	spec    *convert.Map
	// notes are for the top of the file. They hold no text of the spec's.
	notes []string
}

func (w *writer) note(text string) {
	if !slices.Contains(w.notes, text) {
		w.notes = append(w.notes, text)
	}
}

func render(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
	w := &writer{Limits: convert.Limits{Target: target}, cluster: c, pools: pools}
	w.note("The fields that decide flows. Merge them into your manifest; kOps needs others beside them.")
	documents := []*convert.Map{w.clusterDocument()}
	for _, pool := range pools {
		documents = append(documents, w.group(pool))
	}
	if err := w.Problems.Err(); err != nil {
		return nil, err
	}
	var encoded [][]byte
	for _, doc := range documents {
		text, err := convert.YAML(doc)
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, text)
	}
	body := bytes.Join(encoded, []byte("---\n"))
	if err := w.verify(body); err != nil {
		return nil, err
	}
	return append([]byte("# "+strings.Join(w.notes, "\n# ")+"\n"), body...), nil
}

func newDocument(kind string) *convert.Map {
	return new(convert.Map).Set("apiVersion", apiGroup+"/"+v1alpha2).Set("kind", kind)
}

func (w *writer) clusterDocument() *convert.Map {
	c, doc := w.cluster, newDocument(clusterKind)
	if c.Name.V != "" {
		doc.At("metadata").Set("name", c.Name.V)
	}
	w.spec = doc.At("spec")
	w.Refuse(c.Orchestrator.V != cluster.Kubernetes, c.Orchestrator.Pos, "render nomad or cni", "orchestrator %s", c.Orchestrator.V)
	if cloud, known := map[cluster.Provider]string{cluster.AWS: "aws", cluster.GCP: "gce"}[c.Network.Provider.V]; known {
		w.spec.Set("cloudProvider", cloud)
	}
	w.network()
	w.subnets()
	w.services()

	// The pod network is the cluster's, so every pool must come to the same one.
	var first []byte
	for i, pool := range w.pools {
		var own convert.Map
		w.podNetwork(&own, pool)
		text, _ := convert.YAML(&own) // the whole document's encoding tells of a failure
		if i == 0 {
			first = text
		}
		w.Refuse(len(w.Problems) == 0 && !bytes.Equal(text, first), pool.Pos, "render one pool at a time, with --pool",
			"two pod networks, and those of pools %q and %q differ", w.pools[0].Name.V, pool.Name.V)
	}
	w.podNetwork(w.spec, w.pools[0])
	return doc
}

func (w *writer) on(provider cluster.Provider) bool { return w.cluster.Network.Provider.V == provider }

func (w *writer) ipv6() bool { return w.pools[0].Pods.Has(cluster.IPv6) }

func texts(ranges []netip.Prefix) []string {
	var list []string
	for _, r := range ranges {
		list = append(list, r.String())
	}
	return list
}

// network writes the VPC's ranges, unless they were only gathered from the subnets.
func (w *writer) network() {
	given := w.cluster.Network.CIDRs
	var ranges []netip.Prefix
	for _, r := range given.Items {
		gathered := r.Origin != cluster.Written && slices.ContainsFunc(w.cluster.Network.Subnets, func(s cluster.Subnet) bool { return s.Range(cluster.IPv4) == r.V })
		if r.V.Addr().Is4() && !gathered {
			ranges = append(ranges, r.V)
		}
	}
	switch {
	case len(ranges) == 0 || w.on(cluster.GCP):
	case w.on(cluster.AWS) && len(ranges) > 1:
		w.spec.Set("networkCIDR", ranges[0].String()).Set("additionalNetworkCIDRs", texts(ranges[1:]))
	case len(ranges) == 1:
		w.spec.Set("networkCIDR", ranges[0].String())
	}
	if n := w.cluster.Network; len(n.Peers)+len(n.Endpoints) > 0 {
		w.note("Peers and endpoints are left out: they need IDs, or are not kOps's to make.")
	}
}

func (w *writer) services() {
	s, family := w.cluster.Services, w.pools[0].Pods.Families.Items[0].V
	w.Refuse(len(s.CIDRs.Items) > 1, s.CIDRs.Pos, "keep one", "several service ranges")
	w.Refuse(len(s.DNS.Items) > 1, s.DNS.Pos, "keep one", "several addresses of the DNS Service")
	w.Refuse(len(s.NodeLocalDNS.Items) > 1, s.NodeLocalDNS.Pos, "keep one", "several addresses of node-local DNS")
	serviceRange := defaultServices[family]
	if len(s.CIDRs.Items) > 0 {
		serviceRange = s.CIDRs.Items[0].V
		w.Refuse(cluster.FamilyOf(serviceRange.Addr()) != family, s.CIDRs.Pos, "give both the same", "Services of another family than the pods'")
		if s.CIDRs.Items[0].Origin != cluster.Assumed {
			w.spec.Set("serviceClusterIPRange", serviceRange.String())
		}
	}
	for _, subnet := range w.cluster.Network.Subnets {
		w.Refuse(prefixes.Overlap(subnet.CIDRs.Values(), serviceRange), s.CIDRs.Pos.Or(subnet.Pos), "set services.cidrs to a range outside the network",
			"subnet %q inside the service range, %s", subnet.Name.V, serviceRange)
	}
	if len(s.DNS.Items) > 0 && s.DNS.Origin == cluster.Written {
		w.spec.At("kubeDNS").Set("serverIP", s.DNS.Items[0].V.String())
	}
	if len(s.NodeLocalDNS.Items) > 0 {
		w.spec.At("kubeDNS", "nodeLocalDNS").Set("enabled", true).Set("localIP", s.NodeLocalDNS.Items[0].V.String())
	}
}

func (w *writer) group(pool *cluster.Pool) *convert.Map {
	doc := newDocument(groupKind)
	doc.At("metadata").Set("name", pool.Name.V)
	if name := w.cluster.Name.V; name != "" {
		doc.At("metadata", "labels").Set(clusterLabel, name)
	}
	spec := doc.At("spec")
	if pool.InstanceType.IsSet() {
		spec.Set("machineType", pool.InstanceType.V)
	}
	if pool.Count.V < 2 { // kOps's minSize
		spec.Set("minSize", pool.Count.V)
	}
	spec.Set("maxSize", pool.Count.V).Set("subnets", pool.Subnets.Values())

	first := w.cluster.Subnet(pool.Subnets.Items[0].V)
	kind := w.subnetType(first)
	for _, name := range pool.Subnets.Items {
		other := w.subnetType(w.cluster.Subnet(name.V))
		w.Refuse(other != kind, pool.Subnets.Pos, "make a pool for each kind of subnet", "pool %q in both %s and %s subnets", pool.Name.V, kind, other)
	}
	if kind == public {
		spec.Set("associatePublicIp", pool.HasPublicIP(first).V)
	}
	if w.on(cluster.AWS) {
		spec.At("instanceMetadata").Set("httpPutResponseHopLimit", pool.MetadataHopLimit.V)
	}
	// kOps works its own limit out without prefixes, pod subnets or the block size.
	if pool.MaxPods.Origin == cluster.Written || pool.PrefixDelegation.V || len(pool.PodSubnets.Items) > 0 || pool.Pods.Addresses.V.HasBlocks() && pool.MaxPods.V < 110 {
		spec.At("kubelet").Set("maxPods", pool.MaxPods.V)
	}
	dns := pool.ClusterDNS
	w.Refuse(dns.Unknown || len(dns.Items) > 1, dns.Pos, "give one address, or leave it out", "a clusterDNS that is unknown, or has several addresses")
	if len(dns.Items) > 0 && dns.Origin == cluster.Written {
		spec.At("kubelet").Set("clusterDNS", dns.Items[0].V.String())
	}
	return doc
}
