package terraform_test

import "testing"

const newGKE = `
google_compute_network.main {name: shop, id: "?"}
google_compute_subnetwork.main {name: nodes, region: europe-west1, network: =google_compute_network.main.id, ip_cidr_range: 10.0.0.0/20, secondary_ip_range: [{range_name: pods, ip_cidr_range: 10.4.0.0/14}, {range_name: wide, ip_cidr_range: 100.64.0.0/14}, {range_name: services, ip_cidr_range: 10.8.0.0/20}]}
google_compute_router.main {name: router, network: shop}
google_container_node_pool.main {name: w, cluster: =google_container_cluster.main.id, node_count: 2}
`

// gkeWith is a cluster with private nodes, whose pods have the secondary range of that name.
func gkeWith(podRange, more string) string {
	return "google_container_cluster.main {name: shop, location: europe-west1, network: =google_compute_network.main.id, subnetwork: =google_compute_subnetwork.main.id, " +
		"ip_allocation_policy: [{cluster_secondary_range_name: " + podRange + ", services_secondary_range_name: services}], " + more + "}\n"
}

const (
	privateNodes = "private_cluster_config: [{enable_private_nodes: true, master_ipv4_cidr_block: 172.16.0.0/28}], "
	noSNAT       = "default_snat_status: [{disabled: true}], "
	withPolicy   = "network_policy: [{enabled: true}], "
	nat          = "google_compute_router_nat.main {router: router, source_subnetwork_ip_ranges_to_nat: "
)

func configMap(config string) string {
	return "kubernetes_config_map.masq {metadata: [{name: ip-masq-agent, namespace: kube-system}], data: {config: " + config + "}}\n"
}

func TestGKEMasquerade(t *testing.T) {
	const (
		defaults = "pool w masquerade true except [10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 192.0.0.0/24"
		own      = "pool w masquerade true except [10.0.0.0/12]"
		agent    = "kubernetes_daemon_set_v1.agent {metadata: [{name: ip-masq-agent}]}\n"
		closed   = "private_cluster_config: [{enable_private_endpoint: true}], "
	)
	list := configMap("'nonMasqueradeCIDRs: [10.0.0.0/12]'")
	inModule := func(module, lines string) string { return "module." + module + "." + lines }
	runCases(t, newGKE, []planCase{
		{"agent and list", gkeWith("pods", withPolicy) + list, "", own + "\n!warning"},
		{"agent and no list", gkeWith("pods", withPolicy) + configMap("'resyncInterval: 60s'"), "", defaults + "\n!warning"},
		{"no agent", gkeWith("pods", "default_snat_status: '?'"), "", defaults + "\n!warning"},
		{"no agent and no SNAT", gkeWith("pods", noSNAT), "", "pool w masquerade false\nerror no-public-address"},
		{"agent for the range", gkeWith("wide", "") + list, "", own + "\n!config-unread"},
		{"own agent and no SNAT", gkeWith("pods", noSNAT) + agent, "", defaults},
		{"own agent and list", gkeWith("pods", noSNAT) + agent + list, "", own + "\n!config-unread"},
		{"unread", gkeWith("pods", "") + list, "", defaults + "\nwarning config-unread\nnetwork policy is off"},
		{"unread without SNAT", gkeWith("wide", noSNAT+withPolicy) + list, "", "pool w masquerade false\nwarning config-unread"},
		{"unread with Dataplane V2", gkeWith("pods", withPolicy+"datapath_provider: ADVANCED_DATAPATH") + list, "", defaults + "\nwarning config-unread\npolicy true"},
		{"unread on Autopilot", gkeWith("wide", "enable_autopilot: true") + list, "", defaults + "\nAutopilot refuses"},
		{"wrong namespace", gkeWith("wide", "") + "kubernetes_config_map.masq {metadata: [{name: ip-masq-agent, namespace: CANARY}], data: {config: ''}}", "", defaults + "\nnot in the namespace"},
		{"wrong key", gkeWith("wide", "") + "kubernetes_config_map.masq {metadata: [{name: ip-masq-agent, namespace: kube-system}], data: {CANARY: x}}", "", "has no key \"config\""},
		{"rejected", gkeWith("wide", "") + configMap("'nonMasqueradeCIDRs: [CANARY]'"), "", "masquerade unknown\nrejects this configuration"},
		{"misspelt", gkeWith("wide", "") + configMap("'CANARY: [10.0.0.0/8]'"), "", defaults + "\nwarning key-ignored"},
		{"list at apply", gkeWith("wide", "") + configMap("=local.config"), "", "masquerade unknown"},
		{"sensitive list", gkeWith("wide", "") + configMap("'~nonMasqueradeCIDRs: [10.77.0.0/16]'"), "", "masquerade unknown\n!10.77."},
		{"pod range at apply", gkeWith("'?'", "") + list, "", "masquerade unknown\n!config-unread\nthe pod range is not known"},
		{"as a manifest", gkeWith("wide", "") + "kubernetes_manifest.masq {manifest: {kind: ConfigMap, metadata: {name: ip-masq-agent, namespace: kube-system}, data: {config: 'nonMasqueradeCIDRs: [10.0.0.0/12]'}}}", "", own},
		{"agent as text", gkeWith("pods", "") + list + "kubectl_manifest.agent {yaml_body: '~{kind: DaemonSet, metadata: {name: ip-masq-agent}}'}", "", own},
		{"undeliverable", gkeWith("pods", withPolicy+closed) + list, "", own + "\nwarning config-undeliverable"},
		{"delivered by the DNS endpoint", gkeWith("pods", withPolicy+closed+"control_plane_endpoints_config: [{dns_endpoint_config: [{allow_external_traffic: true}]}]") + list, "", "!config-undeliverable"},
		{"nothing to deliver", gkeWith("pods", closed), "", "!config-undeliverable"},
		{"another cluster's", gkeWith("wide", "") + inModule("lab", "google_container_cluster.main {name: lab}\n") + inModule("lab", list), "", defaults},
		{"without a cluster", "-google_container_node_pool.main {}\n" + list, "", "except [10.0.0.0/12]\nis taken to run there"},
	})
}

func TestGCPNetwork(t *testing.T) {
	const (
		listing = nat + "LIST_OF_SUBNETWORKS, subnetwork: [{name: =google_compute_subnetwork.main.id, source_ip_ranges_to_nat: "
		route   = "google_compute_route.out {name: office, network: shop, "
		pool    = "google_container_node_pool.main {name: w, cluster: shop, "
	)
	kept := gkeWith("pods", privateNodes+noSNAT)
	runCases(t, newGKE+gkeWith("pods", privateNodes), []planCase{
		{"no NAT", "", "", "control plane [172.16.0.0/28], services [10.8.0.0/20]\npool w in [nodes] count 6 type unset public false\npool w pods gke gcp-alias [10.4.0.0/14]/24\npod>internet ipv4 dropped"},
		{"public nodes", gkeWith("pods", ""), "", "pod>internet ipv4 delivered public-ip\ncontrol-plane>pod ipv4 delivered\n!warning"},
		{"NAT for all", kept + nat + "ALL_SUBNETWORKS_ALL_IP_RANGES}", "", "pod>internet ipv4 delivered nat-gateway\n!warning"},
		{"NAT for nodes", nat + "ALL_SUBNETWORKS_ALL_PRIMARY_IP_RANGES}", "", "nat for [10.0.0.0/20]\npod>internet ipv4 delivered nat-gateway"},
		{"NAT for nodes and no SNAT", kept + listing + "[PRIMARY_IP_RANGE]}]}", "", "error nat-skips-source"},
		{"NAT for pods", kept + listing + "[PRIMARY_IP_RANGE, LIST_OF_SECONDARY_IP_RANGES], secondary_ip_range_names: [pods]}]}", "", "nat for [10.0.0.0/20 10.4.0.0/14]\n!error"},
		{"NAT elsewhere", nat + "ALL_SUBNETWORKS_ALL_IP_RANGES, region: us-east1}", "", "subnet nodes egress internet-gateway"},
		{"NAT of a local", nat + "LIST_OF_SUBNETWORKS, subnetwork: [{name: =local.subnet, source_ip_ranges_to_nat: [ALL_IP_RANGES]}]}", "", "subnet nodes egress unknown"},
		{"NAT on an unseen router", "google_compute_router_nat.main {router: other, source_subnetwork_ip_ranges_to_nat: ALL_SUBNETWORKS_ALL_IP_RANGES}", "", "subnet nodes egress unknown"},
		{"no default route", nat + "ALL_SUBNETWORKS_ALL_IP_RANGES}\ngoogle_compute_network.main {name: shop, delete_default_routes_on_create: true, mtu: 1500}", "", "subnet nodes egress none\nmtu 1500"},
		{"default route by VPN", nat + "ALL_SUBNETWORKS_ALL_IP_RANGES}\n" + route + "dest_range: 0.0.0.0/0, priority: 100, next_hop_vpn_tunnel: t}", "", "subnet nodes egress unknown"},
		{"VPN", route + "dest_range: 192.168.0.0/16, next_hop_vpn_tunnel: t}", "", "peer office [192.168.0.0/16]\npod>peer:office ipv4 unknown"},
		{"peering", "google_compute_network.far {name: far}\ngoogle_compute_subnetwork.far {name: far, network: far, ip_cidr_range: 10.200.0.0/20}\ngoogle_compute_network_peering.far {name: far, network: =google_compute_network.main.id, peer_network: =google_compute_network.far.id}", "", "pod>peer:far ipv4 delivered pod\n!subnet far"},
		{"by path, as the module does", "google_container_cluster.main {name: shop, location: europe-west1-b, network: projects/p/global/networks/shop, subnetwork: projects/p/regions/europe-west1/subnetworks/nodes, ip_allocation_policy: [{cluster_secondary_range_name: pods}]}\ngoogle_compute_subnetwork.twin {name: nodes, region: us-east1, network: shop, ip_cidr_range: 10.100.0.0/20}", "", "pool w in [google_compute_subnetwork.main] count 2\n[10.4.0.0/14]/24"},
		{"network from elsewhere", "google_container_cluster.main {name: shop, network: shared, subnetwork: projects/host/regions/r/subnetworks/team, ip_allocation_policy: [{cluster_ipv4_cidr_block: /14}]}", "", "subnet team egress unknown\npod>pod ipv4 delivered\nstands in\n!error"},
		{"subnetwork in a local", "google_container_cluster.main {name: shop, network: shop, subnetwork: =local.subnet}", "", "pool w in [unknown-subnet]\npod>internet ipv4 unknown"},
		{"routes-based", "google_container_cluster.main {name: shop, network: shop, subnetwork: nodes, networking_mode: ROUTES, cluster_ipv4_cidr: 10.96.0.0/14}", "", "pods gke node-blocks [10.96.0.0/14]\npod>pod ipv4 delivered pod\n!warning\n!error"},
		{"dual stack", "google_container_cluster.main {name: shop, network: shop, subnetwork: nodes, ip_allocation_policy: [{cluster_secondary_range_name: pods, services_secondary_range_name: services, stack_type: IPV4_IPV6}]}", "", "pod>pod ipv6 delivered pod\n!error"},
		{"pool with its own range", pool + "max_pods_per_node: 32, network_config: [{pod_range: wide, enable_private_nodes: false}], autoscaling: [{total_max_node_count: 7}]}", "", "count 7 type unset public true\n[100.64.0.0/14]/26 max 32"},
		{"more nodes than blocks", pool + "autoscaling: [{max_node_count: 600}], node_locations: [a, b]}", "", "count 1200\nerror"},
		{"pool inside the cluster", "-google_container_node_pool.main {name: w, cluster: shop}\n" + gkeWith("pods", "remove_default_node_pool: true, node_pool: [{name: default-pool}, {name: w}, {name: inline, node_count: 1}]"), "", "pool inline in [nodes] count 3\n!pool default-pool\n!pool w"},
		{"network alone", "-google_container_node_pool.main {}\n-google_container_cluster.main {}", "", "on gcp [10.0.0.0/20 10.4.0.0/14 100.64.0.0/14 10.8.0.0/20]\n!error"},
	})
}
