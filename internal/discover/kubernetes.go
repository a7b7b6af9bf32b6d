package discover

import (
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	apiLimit    = 10 * time.Second
	apiAttempts = 4
	// glanceLimit is for a call that can only confirm or contradict what was given.
	glanceLimit = 3 * time.Second

	apiServiceSource = "Service default/kubernetes"
	systemServices   = "/api/v1/namespaces/kube-system/services"
)

type service struct {
	Metadata struct{ Name string }
	Spec     struct {
		ClusterIP  string
		ClusterIPs []string
		Ports      []servicePort
	}
}

type servicePort struct{ Port int }

// addresses returns none for a headless Service.
func (s service) addresses() []netip.Addr {
	var addrs []netip.Addr
	for _, text := range append([]string{s.Spec.ClusterIP}, s.Spec.ClusterIPs...) {
		if a, err := netip.ParseAddr(text); err == nil && a.Zone() == "" && !slices.Contains(addrs, a) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

type serviceCIDR struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Spec     struct{ CIDRs []string }
}

// An apiReader asks nothing more after a failure that every call would share.
type apiReader struct {
	client   *kubeapi.Client
	attempts int
	stopped  error
}

func (r *apiReader) get(ctx context.Context, path string, query url.Values, into any) error {
	if r.stopped != nil {
		return r.stopped
	}
	var err error
	pauses := backoff{200 * time.Millisecond}
	for attempt := 1; ; attempt++ {
		last := r.client.Get(ctx, path, query, into)
		// An attempt that our deadline cut short tells less than the one before.
		if err == nil || last == nil || ctx.Err() == nil {
			err = last
		}
		failure, failed := errors.AsType[*kubeapi.Error](err)
		if !failed || failure.Kind == kubeapi.Forbidden || failure.Kind == kubeapi.NotFound {
			return err
		}
		if !failure.Kind.Passing() || attempt == r.attempts || !pauses.pause(ctx, failure.RetryAfter) {
			r.stopped = err
			return err
		}
	}
}

// service returns a zero one if a list does not hold it. kube-proxy's identity may list Services, but not get one.
func (r *apiReader) service(ctx context.Context, collection, name string) (s service, err error) {
	if err = r.get(ctx, collection+"/"+name, nil, &s); !errors.Is(err, kubeapi.Forbidden) {
		return s, err
	}
	var list struct{ Items []service }
	if r.get(ctx, collection, url.Values{"fieldSelector": {"metadata.name=" + name}}, &list) != nil {
		return s, err
	}
	if len(list.Items) == 1 {
		s = list.Items[0]
	}
	return s, nil
}

// askAPI reports whether the server is there, and is the cluster's.
func (f *finder) askAPI(ctx context.Context, client *kubeapi.Client) bool {
	r, limit := &apiReader{client: client, attempts: apiAttempts}, apiLimit
	if f.IPFamily.Known() && f.ClusterDNS.Known() && !f.lacking() {
		r.attempts, limit = 1, glanceLimit
	}
	ctx, cancel := f.within(ctx, limit)
	defer cancel()

	own, err := r.service(ctx, "/api/v1/namespaces/default/services", "kubernetes")
	f.apiFault(err)
	if addrs := own.addresses(); len(addrs) > 0 {
		f.apiService = addrs[0]
		f.said.IPFamily = Found[cluster.Family]{cluster.FamilyOf(addrs[0]), apiServiceSource}
	}
	f.apiFault(f.askDNS(ctx, r))
	f.apiFault(f.askRanges(ctx, r))
	if ranges := f.said.ServiceCIDRs; ranges.Known() {
		f.said.IPFamily.Or(Found[cluster.Family]{cluster.FamilyOf(ranges.Value[0].Addr()), ranges.Source})
	}
	if dns := f.said.ClusterDNS; dns.Known() {
		f.said.IPFamily.Or(Found[cluster.Family]{cluster.FamilyOf(dns.Value[0]), dns.Source})
	}
	return !errors.Is(r.stopped, kubeapi.Unreachable) && !errors.Is(r.stopped, kubeapi.Untrusted)
}

// apiFault records each kind of failure once.
func (f *finder) apiFault(err error) {
	if failure, ok := errors.AsType[*kubeapi.Error](err); ok && !errors.Is(errors.Join(f.Faults...), failure.Kind) {
		f.Faults = append(f.Faults, err)
	}
}

func (f *finder) askDNS(ctx context.Context, r *apiReader) error {
	dns, err := r.service(ctx, systemServices, "kube-dns")
	if err != nil && !errors.Is(err, kubeapi.NotFound) {
		return err
	}
	dns.Metadata.Name = "kube-dns"
	if len(dns.addresses()) == 0 {
		// Installers that rename the Service keep its label.
		var labelled struct{ Items []service }
		if err := r.get(ctx, systemServices, url.Values{"labelSelector": {"k8s-app=kube-dns"}}, &labelled); r.stopped != nil {
			return err
		}
		serving := keep(labelled.Items, func(s service) bool {
			return len(s.addresses()) > 0 && slices.Contains(s.Spec.Ports, servicePort{53})
		})
		if len(serving) != 1 {
			f.reasons[ClusterDNS] = "kube-system has no Service kube-dns with an address, nor just one labelled k8s-app=kube-dns"
			return nil
		}
		dns = serving[0]
	}
	f.said.ClusterDNS = Found[[]netip.Addr]{dns.addresses(), "Service kube-system/" + dns.Metadata.Name}
	return nil
}

// askRanges expects a refusal, which is what a node's identity gets.
func (f *finder) askRanges(ctx context.Context, r *apiReader) error {
	var list struct{ Items []serviceCIDR }
	err := r.get(ctx, "/apis/networking.k8s.io/v1/servicecidrs", nil, &list)
	if errors.Is(err, kubeapi.NotFound) {
		err = r.get(ctx, "/apis/networking.k8s.io/v1beta1/servicecidrs", nil, &list)
	}
	switch {
	case errors.Is(err, kubeapi.Forbidden):
		f.reasons[ServiceCIDRs] = "this identity may not list ServiceCIDRs (403), and a Service's address tells no prefix length"
		return nil
	case errors.Is(err, kubeapi.NotFound):
		f.reasons[ServiceCIDRs] = "this cluster serves no ServiceCIDRs, and a Service's address tells no prefix length"
		return nil
	case err != nil:
		return err
	}
	var ranges []netip.Prefix
	for _, item := range toFront(list.Items, func(c serviceCIDR) bool { return c.Metadata.Name == "kubernetes" }) {
		for _, text := range item.Spec.CIDRs {
			if p, err := prefixes.Parse(text); err == nil && item.Metadata.DeletionTimestamp == "" && !slices.Contains(ranges, p) {
				ranges = append(ranges, p)
			}
		}
	}
	if len(ranges) > 0 {
		f.said.ServiceCIDRs = Found[[]netip.Prefix]{ranges, "ServiceCIDRs"}
	}
	return nil
}

// askCertificate takes the family from the address of default/kubernetes, which
// the serving certificate lists, unlabelled, among those of the server's machines.
func (f *finder) askCertificate(ctx context.Context, client *kubeapi.Client, links []Link) {
	ctx, cancel := f.within(ctx, glanceLimit)
	defer cancel()
	addrs, err := client.CertifiedAddresses(ctx)
	if err != nil {
		f.apiFault(err)
		return
	}
	machines := slices.Clone(f.place.Subnets)
	for _, link := range links {
		machines = append(machines, link.Addresses...)
	}
	if server, err := kubeapi.ParseServer(client.Server()); err == nil {
		if a, err := netip.ParseAddr(server.Hostname()); err == nil {
			machines = append(machines, prefixes.Single(a))
		}
	}
	addrs = keep(addrs, func(a netip.Addr) bool {
		// It follows the base of a range that has room for a tenth address.
		base := a.Prev()
		return a.IsGlobalUnicast() && !prefixes.Contain(machines, a) && netip.PrefixFrom(base, base.BitLen()-4).Masked().Addr() == base
	})
	if families := FamiliesOf(addrs); len(families) == 1 {
		f.IPFamily = Found[cluster.Family]{families[0], "the API server's certificate (a hint)"}
		f.warn("ipFamily is taken to be %s only because the API server's certificate names %s", families[0], Join(addrs))
	}
}
