package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// An Answer is what [Find] found.
type Answer struct {
	Settings
	// EKS is set if DescribeCluster was called, and answered.
	EKS *EKSCluster
	// FromMetadata is set if the cloud vouches for the node IP.
	FromMetadata bool
	// Warnings tell of contradictions and weak sources, and Faults of the sources that failed.
	Warnings []string
	Faults   []error
	Notes    []string

	// reasons say why a setting is unknown, where no fault does.
	reasons      map[Setting]string
	maxPodsGiven bool
}

type finder struct {
	Question
	*Answer
	// said is what the cluster says, whatever was given.
	said Settings
	// apiService is the address of default/kubernetes.
	apiService netip.Addr
	aws        *awsAccount
	described  bool
}

// Find asks the sources in turn for what was not given, and ends within the
// question's timeout. It fails only on bad input: see [Answer.Require].
func Find(ctx context.Context, q Question) (*Answer, error) {
	q.Timeout = cmp.Or(q.Timeout, DefaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	q.impliedFamily()
	if q.ClusterName != "" {
		q.provider = cluster.AWS
	}
	f := &finder{Question: q, Answer: &Answer{Settings: q.Given, reasons: map[Setting]string{}, maxPodsGiven: q.Given.MaxPods.Known()}}
	if err := f.checkAccess(); err != nil {
		return nil, err
	}
	links, linksErr := Links()
	// First, since a slow cluster may use up all the time that it is left.
	primary := f.askMetadata(ctx, links)
	if err := f.askCluster(ctx, links); err != nil {
		return nil, err
	}
	f.contradictions()
	f.conventions()
	if linksErr != nil {
		f.reasons[NodeIP] = linksErr.Error()
	} else {
		f.findNodeIP(links, primary)
	}
	f.findMaxPods(primary.instanceType)
	return f.Answer, nil
}

func (f *finder) checkAccess() error {
	switch {
	case f.Timeout < 0:
		return errors.New("the timeout is negative\n\twrite one like 30s")
	case f.Kubeconfig != "" && f.CA != nil:
		return errors.New("a kubeconfig has its own CA\n\tgive either --kubeconfig, or --apiserver-endpoint with --b64-cluster-ca")
	case f.Kubeconfig == "" && f.ClusterName == "" && (f.Endpoint == "") != (f.CA == nil):
		return errors.New("--apiserver-endpoint and --b64-cluster-ca go together\n\tgive both, or on EKS --cluster-name")
	case f.Endpoint != "":
		_, err := kubeapi.ParseServer(f.Endpoint)
		return err
	}
	return nil
}

// within gives one source a third of the timeout, up to a limit, so that the next has its turn.
func (f *finder) within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(limit, f.Timeout/3))
}

func (f *finder) askCluster(ctx context.Context, links []Link) error {
	config := kubeapi.Config{Kubeconfig: f.Kubeconfig, Server: f.Endpoint, CA: f.CA}
	if f.ClusterName != "" && f.Kubeconfig == "" {
		config.Token = f.eksToken
		if f.Endpoint == "" || f.CA == nil {
			if f.describe(ctx); f.EKS == nil {
				return nil
			}
			config.Server = cmp.Or(f.Endpoint, f.EKS.Endpoint)
			if f.CA == nil {
				config.CA = f.EKS.CA
			}
		}
	}
	if !f.Any() {
		return nil
	}
	client, err := kubeapi.New(config)
	if err != nil {
		return err
	}
	answered := f.askAPI(ctx, client)
	f.adopt()
	if f.ClusterName != "" && !f.described && f.lacking() {
		f.describe(ctx)
	}
	if f.EKS != nil {
		f.said.Or(f.EKS.settings)
		f.adopt()
	}
	if !f.IPFamily.Known() && answered {
		f.askCertificate(ctx, client, links)
	}
	return nil
}

// adopt takes from the cluster what was not given.
func (f *finder) adopt() {
	f.Or(f.said)
	if f.Given.ClusterDNS.Known() || !f.ClusterDNS.Known() {
		return
	}
	// A resolver that pods cannot reach would cost each lookup a timeout.
	dns := f.said.ClusterDNS.Value
	if usable := keep(dns, func(a netip.Addr) bool { return slices.Contains(f.families, cluster.FamilyOf(a)) }); len(usable) > 0 {
		dns = usable
	}
	f.ClusterDNS.Value = toFront(dns, func(a netip.Addr) bool { return cluster.FamilyOf(a) == f.IPFamily.Value })
}

// lacking reports whether something is unknown that EKS could tell.
func (f *finder) lacking() bool {
	return !f.ServiceCIDRs.Known() && (!f.IPFamily.Known() || !f.ClusterDNS.Known() || f.NeedsRange != nil && f.NeedsRange(f.IPFamily.Value))
}

func (f *finder) warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

func (f *finder) contradictions() {
	given, said := &f.Given, &f.said
	differ := func(setting Setting, by, value, source, theirs string) {
		f.warn("%s is %s, as given by %s, but the cluster says %s (%s)", setting, value, by, theirs, source)
	}
	if given.IPFamily.Known() && said.IPFamily.Known() && given.IPFamily.Value != said.IPFamily.Value {
		differ(IPFamily, given.IPFamily.Source, string(given.IPFamily.Value), said.IPFamily.Source, string(said.IPFamily.Value))
	}
	switch ranges := given.ServiceCIDRs; {
	case !ranges.Known():
	case said.ServiceCIDRs.Known():
		if !containsAll(said.ServiceCIDRs.Value, ranges.Value) {
			differ(ServiceCIDRs, ranges.Source, Join(ranges.Value), said.ServiceCIDRs.Source, Join(said.ServiceCIDRs.Value))
		}
	case f.apiService.IsValid() && !prefixes.Contain(ranges.Value, f.apiService):
		differ(ServiceCIDRs, ranges.Source, Join(ranges.Value), apiServiceSource, "that it holds "+f.apiService.String())
	}
	// A cache on the node has an address of its own, which no Service tells.
	dns := keep(given.ClusterDNS.Value, func(a netip.Addr) bool { return !a.IsLinkLocalUnicast() && !slices.Contains(f.localDNS, a) })
	switch {
	case said.ClusterDNS.Known():
		if !containsAll(said.ClusterDNS.Value, dns) {
			differ(ClusterDNS, given.ClusterDNS.Source, Join(given.ClusterDNS.Value), said.ClusterDNS.Source, Join(said.ClusterDNS.Value))
		}
	case said.ServiceCIDRs.Known() && slices.ContainsFunc(dns, func(a netip.Addr) bool { return !prefixes.Contain(said.ServiceCIDRs.Value, a) }):
		differ(ClusterDNS, given.ClusterDNS.Source, Join(given.ClusterDNS.Value), said.ServiceCIDRs.Source, "that Services lie in "+Join(said.ServiceCIDRs.Value))
	}
}

func containsAll[T comparable](all, some []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}

// conventions fills in what follows from the other values, once every source has had its say.
func (f *finder) conventions() {
	if dns := f.Given.ClusterDNS; dns.Known() {
		if families := FamiliesOf(keep(dns.Value, netip.Addr.IsGlobalUnicast)); len(families) == 1 {
			f.IPFamily.Or(Found[cluster.Family]{families[0], "the family of " + dns.Source})
		}
	}
	services := f.IPFamily.Value.Range(f.ServiceCIDRs.Value)
	tenth, fits := prefixes.Nth(services, services.Addr().BitLen(), 10)
	switch {
	case f.Given.ClusterDNS.Known() || f.IPFamily.Value.Addr(f.ClusterDNS.Value).IsValid() || !services.IsValid() || !fits:
	case f.ClusterName != "":
		// EKS itself puts its DNS there. Elsewhere that is only a habit.
		f.ClusterDNS = Found[[]netip.Addr]{[]netip.Addr{tenth.Addr()}, "EKS's base + 10 of " + f.ServiceCIDRs.Source}
	case !f.ClusterDNS.Known():
		f.reasons[ClusterDNS] = fmt.Sprintf("%s; many installers use %s, but not all", cmp.Or(f.reasons[ClusterDNS], noSource), tenth.Addr())
	}
}

const noSource = "no source tells it"

// A MissingError tells of settings that no source gave.
type MissingError struct{ text string }

func (e *MissingError) Error() string { return e.text }

// Ways say, for each setting that is needed, how the user can supply it.
type Ways map[Setting]string

// Require returns a [*MissingError], with the faults that led to it, if any of the settings is unknown.
func (a *Answer) Require(ways Ways) error {
	var lines []string
	for _, row := range a.Rows() {
		if way, needed := ways[row.Setting]; needed && row.Source == "" {
			lines = append(lines, fmt.Sprintf("cannot discover %s: %s\n\t%s", row.Setting, cmp.Or(a.reasons[row.Setting], noSource), way))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return a.Missing(strings.Join(lines, "\n"))
}

// Missing returns a [*MissingError] that tells the faults, and then the text.
func (a *Answer) Missing(text string) error {
	return &MissingError{errors.Join(append(slices.Clone(a.Faults), errors.New(text))...).Error()}
}

// Why tells why a setting is unknown, if there is more to say than that nothing gave it.
func (a *Answer) Why(s Setting) string { return a.reasons[s] }

// Cautions returns the faults that other sources made up for, and the warnings.
func (a *Answer) Cautions() []string {
	var cautions []string
	for _, fault := range a.Faults {
		cautions = append(cautions, fault.Error())
	}
	return append(cautions, a.Warnings...)
}

// NodeWays names the flags and keys of the node commands for the settings.
func NodeWays(settings ...Setting) Ways {
	const ask = ", or name a cluster to ask: --kubeconfig, or on EKS --cluster-name"
	all := Ways{
		IPFamily:   "give --ip-family, or pods.families or services.cidrs in the spec" + ask,
		ClusterDNS: "give --cluster-dns, or services.dns or the pool's clusterDNS in the spec" + ask,
		NodeIP:     "give --node-ip, or in the spec the pool's subnet under network.subnets, or its nodeIP",
	}
	ways := Ways{}
	for _, s := range settings {
		ways[s] = all[s]
	}
	return ways
}
