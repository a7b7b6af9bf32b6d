package terraform

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// The types that put objects into a cluster.
const (
	helmRelease     = "helm_release"
	typedManifest   = "kubernetes_manifest"
	kubectlManifest = "kubectl_manifest"
)

var (
	configMapTypes  = []string{"kubernetes_config_map", "kubernetes_config_map_v1", "kubernetes_config_map_v1_data"}
	daemonSetTypes  = []string{"kubernetes_daemonset", "kubernetes_daemon_set_v1"}
	kubernetesTypes = slices.Concat(configMapTypes, daemonSetTypes, []string{helmRelease, typedManifest, kubectlManifest})
)

const agentName = "ip-masq-agent"

// agentlessRange holds the pod ranges for which GKE sees no need of the agent.
var agentlessRange = netip.MustParsePrefix("10.0.0.0/8")

// An agentObject is the agent's ConfigMap or DaemonSet.
type agentObject struct {
	*show.Resource
	isDaemonSet bool
	namespace   string
	// config is the text under the key that the agent reads. It is unset without that key.
	config cluster.Value[string]
}

// agentObjects finds the agent's objects, by whichever provider they are made.
func (r *reader) agentObjects() []agentObject {
	var objects []agentObject
	for _, resource := range r.All(kubernetesTypes...) {
		get, kind := resource.Get, ""
		switch {
		case resource.Type == kubectlManifest:
			objects = append(objects, fromYAML(resource)...)
			continue
		case resource.Type == helmRelease && strings.Contains(get("chart").Unguarded(), agentName):
			objects = append(objects, agentObject{resource, false, "kube-system", field.Unknown[string](resource.Pos())}, agentObject{Resource: resource, isDaemonSet: true})
			continue
		case resource.Type == typedManifest:
			get = resource.Get("manifest").Get
			kind = get("kind").Unguarded()
		case slices.Contains(configMapTypes, resource.Type):
			kind = "ConfigMap"
		case slices.Contains(daemonSetTypes, resource.Type):
			kind = "DaemonSet"
		}
		if !isAgents(kind, get("metadata.name").Unguarded()) {
			continue
		}
		o := agentObject{Resource: resource, isDaemonSet: kind == "DaemonSet", namespace: get("metadata.namespace").Unguarded()}
		if config := get("data.config"); config.Untold() {
			o.config = field.Unknown[string](config.Pos())
		} else if config.Given() {
			o.config = cluster.At(config.Unguarded(), config.Pos())
		}
		objects = append(objects, o)
	}
	return objects
}

func isAgents(kind, name string) bool {
	return kind == "ConfigMap" && name == agentName || kind == "DaemonSet" && strings.Contains(name, agentName)
}

// fromYAML reads a manifest that is text. Its provider marks all of them as sensitive, and shows those that are not in a second attribute.
func fromYAML(resource *show.Resource) []agentObject {
	body := resource.Get("yaml_body_parsed")
	if !body.Given() {
		body = resource.Get("yaml_body")
	}
	if !strings.Contains(body.Unguarded(), agentName) {
		return nil
	}
	var problems cluster.Problems
	roots, _ := document.Parse("", []byte(body.Unguarded()))
	var objects []agentObject
	for _, root := range roots {
		f := field.Root(root, &problems)
		if kind := f.Key("kind").Word().V; isAgents(kind, f.Get("metadata.name").Word().V) {
			o := agentObject{Resource: resource, isDaemonSet: kind == "DaemonSet", namespace: f.Get("metadata.namespace").Word().V}
			if config := f.Get("data.config"); config.Given() && body.Secret() {
				o.config = field.Unknown[string](body.Pos())
			} else if config.Given() {
				o.config = cluster.At(config.Node.Text, body.Pos())
			}
			objects = append(objects, o)
		}
	}
	return objects
}

// parseConfig returns what the agent makes of its file. It is unknown if the agent rejects that: nodes keep the rules they had.
func (r *reader) parseConfig(text cluster.Value[string], allReserved bool) cluster.Masquerade {
	unknown := cluster.Masquerade{Pos: text.Pos, IPv4: field.Unknown[bool](text.Pos)}
	if text.Unknown {
		return unknown
	}
	config, problems := ipmasq.ParseText(&document.Node{Kind: document.Scalar, Pos: text.Pos, Text: text.V})
	if len(problems) > 0 || len(config.Rejections(true)) > 0 {
		r.remark(cluster.ConfigUnread, text.Pos, "ip-masq-agent rejects this configuration and leaves the nodes' rules as they were: check it as a file of its own to see why")
		return unknown
	}
	if len(config.Ignored) > 0 {
		r.remark(cluster.KeyIgnored, text.Pos, "ip-masq-agent passes over a key of this configuration: check it as a file of its own to see which")
	}
	if !allReserved {
		config = config.OverDefaults(false)
	}
	m := config.Masquerade()
	out := cluster.Masquerade{Pos: text.Pos, IPv4: cluster.DefaultAt(true, text.Pos), LinkLocal: moved(m.LinkLocal, text.Pos)}
	if m.Except.IsSet() {
		out.Except = cluster.ListOf(text.Source, m.Except.Values()...)
	}
	if m.IPv6.IsSet() && !allReserved {
		out.IPv6 = cluster.DefaultAt(m.IPv6.V, text.Pos)
	}
	return out
}

// readBareConfigMap reads the agent's ConfigMap in files that do not hold its cluster.
func (r *reader) readBareConfigMap() {
	for _, o := range r.agentObjects() {
		if o.config.IsSet() {
			r.out.Pods.Masquerade = r.parseConfig(o.config, r.out.Network.Provider.V == cluster.GCP)
			r.assume("The cluster of %s is not in the plan; an ip-masq-agent is taken to run there.", o.Resource)
			return
		}
	}
}

// readMasquerade picks one of GKE's four states, by the agent, its list and default_snat_status.
func (g *gkeReader) readMasquerade() {
	disabled := g.cluster.Get("default_snat_status.disabled")
	runs, why := g.agentInstalled(disabled)
	var configMap *agentObject
	var config cluster.Value[string]
	for _, o := range g.agentObjects() {
		switch owner := g.owner(o.Resource); {
		case owner != nil && owner != g.cluster:
		case owner == nil && o.isDaemonSet && !runs.V:
			runs = field.Unknown[bool](o.Pos())
		case o.isDaemonSet:
			runs = cluster.At(true, o.Pos())
		case owner == nil:
			config = field.Unknown[string](o.Pos())
			g.assume("The plan does not show which cluster %s belongs to.", o.Resource)
		case o.namespace != "kube-system":
			g.remark(cluster.ConfigUnread, o.Pos(), "no agent will read %s: it is not in the namespace kube-system", o.Resource)
		case !o.config.IsSet():
			g.remark(cluster.ConfigUnread, o.Pos(), "no agent will read %s: its data has no key \"config\"", o.Resource)
		default:
			configMap, config = &o, o.config
		}
	}
	if configMap != nil && configMap.Managed() {
		g.checkDelivery(configMap.Resource)
	}

	m := &g.out.Pods.Masquerade
	switch {
	case g.autopilot():
		g.assume("Autopilot masquerades by its EgressNATPolicy, which is taken to have the default ranges.")
		if configMap != nil {
			g.remark(cluster.ConfigUnread, config.Pos, "no agent will read %s: Autopilot refuses writes to kube-system, and takes an EgressNATPolicy instead", configMap.Resource)
		}
		if disabled.Is("true") {
			m.IPv4 = field.Unknown[bool](disabled.Pos())
		}
	case runs.V && config.IsSet():
		*m = g.parseConfig(config, true)
	case runs.V:
	case runs.Unknown && (config.IsSet() || disabled.Is("true")), disabled.Untold():
		m.IPv4 = field.Unknown[bool](config.Pos.Or(disabled.Pos()))
		g.assume("Whether GKE runs ip-masq-agent cannot be told: %s.", why)
	case disabled.Is("true"):
		m.IPv4 = cluster.At(false, disabled.Pos())
	}
	if runs.Known() && !runs.V && configMap != nil {
		g.remark(cluster.ConfigUnread, config.Pos, "no agent will read %s: GKE installs no ip-masq-agent, as %s, and the plan deploys none", configMap.Resource, why)
	}
	if !m.IPv4.IsSet() { // the profile's defaults, unless another file has the agent's configuration
		g.fallback.Pods.Masquerade.IPv4 = cluster.DefaultAt(true, disabled.Pos())
	}
}

// agentInstalled applies GKE's rule for installing the agent by itself, and says why if it doesn't or may not.
func (g *gkeReader) agentInstalled(disabled show.Attr) (cluster.Value[bool], string) {
	at, policy := g.cluster.Pos(), g.cluster.Get("network_policy.enabled")
	switch {
	case g.autopilot():
		return cluster.At(true, at), ""
	case disabled.Is("true"):
		return cluster.At(false, at), "default SNAT is disabled"
	case disabled.Untold():
		return field.Unknown[bool](at), "default_snat_status is not known"
	case policy.Is("true") && !g.dataplaneV2(), g.podRange.IsSet() && !prefixes.Covers(agentlessRange, g.podRange.V):
		return cluster.At(true, at), ""
	case !g.podRange.IsSet():
		return field.Unknown[bool](at), "the pod range is not known"
	case g.dataplaneV2():
		return cluster.At(false, at), "the pod range is inside 10.0.0.0/8 and the cluster has Dataplane V2"
	case policy.Untold():
		return field.Unknown[bool](at), "network_policy is not known"
	default:
		return cluster.At(false, at), "the pod range is inside 10.0.0.0/8 and network policy is off"
	}
}

// owner returns the cluster that an object goes into, or nil if that cannot be told.
func (g *gkeReader) owner(object *show.Resource) *show.Resource {
	if c := object.ProviderLink("host", gkeCluster, eksCluster).One(); c != nil {
		return c
	}
	clusters := g.clusters()
	if len(clusters) > 1 {
		clusters = slices.DeleteFunc(clusters, func(c *show.Resource) bool { return c.Module() != object.Module() })
	}
	if len(clusters) == 1 {
		return clusters[0]
	}
	return nil
}

// checkDelivery warns if Terraform has to reach an API server that has no public endpoint.
func (g *gkeReader) checkDelivery(configMap *show.Resource) {
	endpoints := g.cluster.Get("control_plane_endpoints_config")
	private := g.cluster.Get("private_cluster_config.enable_private_endpoint").Is("true") || endpoints.Get("ip_endpoints_config.enabled").Is("false")
	if private && !endpoints.Get("dns_endpoint_config.allow_external_traffic").Is("true") {
		g.remark(cluster.ConfigUndeliverable, configMap.Pos(),
			"Terraform can deliver %s only from inside the network, as the cluster's API endpoint is private; the flows are predicted as if it had", configMap)
	}
}
