package terraform_test

import (
	"encoding/base64"
	"testing"
)

const newVPC = `
aws_vpc.main {id: "?", cidr_block: 10.0.0.0/16}
aws_subnet.a {id: "?", vpc_id: =aws_vpc.main.id, cidr_block: 10.0.0.0/20, availability_zone: a}
aws_subnet.pub {id: "?", vpc_id: =aws_vpc.main.id, cidr_block: 10.0.16.0/20, map_public_ip_on_launch: true}
aws_internet_gateway.main {id: "?"}
aws_nat_gateway.main {id: "?", subnet_id: =aws_subnet.pub.id}
aws_route_table.pub {id: "?", vpc_id: =aws_vpc.main.id, route: [{cidr_block: 0.0.0.0/0, gateway_id: =aws_internet_gateway.main.id}]}
aws_route_table_association.pub {subnet_id: =aws_subnet.pub.id, route_table_id: =aws_route_table.pub.id}
aws_route_table.a {id: "?", vpc_id: =aws_vpc.main.id, route: "?"}
`

const (
	associated = "aws_route_table_association.a {subnet_id: =aws_subnet.a.id, route_table_id: =aws_route_table.a.id}\n"
	viaNAT     = associated + "aws_route.out {route_table_id: =aws_route_table.a.id, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: =aws_nat_gateway.main.id, network_interface_id: '?'}\n"
	newEKS     = `
aws_eks_cluster.main {name: shop, vpc_config: [{subnet_ids: =aws_subnet.a.id}], kubernetes_network_config: "?"}
aws_eks_node_group.main {cluster_name: shop, node_group_name: w, subnet_ids: =aws_subnet.a.id, scaling_config: [{max_size: 3}], instance_types: "?"}
`
)

func TestRouteTables(t *testing.T) {
	const out = "aws_route.out {route_table_id: =aws_route_table.a.id, destination_cidr_block: 0.0.0.0/0, "
	runCases(t, newVPC+newEKS, []planCase{
		{"separate route", viaNAT, "", "subnet a egress nat-gateway\nsubnet pub egress internet-gateway\npod>internet ipv4 delivered nat-gateway\n!warning\n!error"},
		{"table without a default", associated, "", "subnet a egress none"},
		{"untouched main table", "", "", "subnet a egress none"},
		{"route in the main table", "aws_route.out {route_table_id: =aws_vpc.main.main_route_table_id, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: =aws_nat_gateway.main.id}", "", "subnet a egress nat-gateway"},
		{"default table", "aws_default_route_table.main {default_route_table_id: =aws_vpc.main.default_route_table_id, route: [{cidr_block: 0.0.0.0/0, gateway_id: =aws_internet_gateway.main.id}]}", "", "subnet a egress internet-gateway\npool w in [a] count 3 type t3.medium public false"},
		{"another main table", "aws_main_route_table_association.main {vpc_id: =aws_vpc.main.id, route_table_id: =aws_route_table.pub.id}", "", "subnet a egress internet-gateway"},
		{"subnet in a local", "aws_route_table_association.a {subnet_id: =local.subnet, route_table_id: =aws_route_table.a.id}", "", "subnet a egress unknown\nsubnet pub egress internet-gateway"},
		{"table in a local", viaNAT + "aws_route_table_association.a {subnet_id: =aws_subnet.a.id, route_table_id: =local.table}", "", "subnet a egress unknown\npod>internet ipv4 unknown"},
		{"route's table in a local", associated + "aws_route.out {route_table_id: =local.table, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: =aws_nat_gateway.main.id}", "", "subnet a egress unknown\nsubnet pub egress internet-gateway"},
		{"gateway in a local", associated + out + "gateway_id: =local.gateway}", "", "subnet a egress unknown"},
		{"NAT in a local", associated + out + "nat_gateway_id: =local.nat}", "", "subnet a egress nat-gateway\nis taken to reach the internet"},
		{"VPC in a local", "aws_subnet.a {vpc_id: =local.vpc, cidr_block: 10.0.0.0/20}\naws_vpc.other {cidr_block: 10.1.0.0/16}", "", "on aws [10.0.0.0/16]\nsubnet a egress none"},
		{"either of two tables", viaNAT + "aws_route_table_association.a {subnet_id: =aws_subnet.a.id, route_table_id: =var.public aws_route_table.a.id aws_route_table.pub.id}", "", "subnet a egress unknown"},
		{"either of two like tables", viaNAT + "aws_route_table_association.a {subnet_id: =aws_subnet.a.id, route_table_id: =var.one aws_route_table.a.id aws_route_table.b.id}\naws_route_table.b {route: [{cidr_block: 0.0.0.0/0, nat_gateway_id: =aws_nat_gateway.main.id}]}", "", "subnet a egress nat-gateway"},
		{"NAT behind itself", viaNAT + "aws_nat_gateway.main {subnet_id: =aws_subnet.a.id}", "", "subnet a egress none\nwithout a route to an internet gateway"},
		{"private NAT", viaNAT + "aws_nat_gateway.main {subnet_id: =aws_subnet.pub.id, connectivity_type: private}", "", "subnet a egress unknown"},
		{"NAT instance", associated + out + "network_interface_id: =aws_instance.nat.primary_network_interface_id}", "", "subnet a egress unknown"},
		{"default to a transit gateway", associated + out + "transit_gateway_id: tgw-1}", "", "subnet a egress unknown\nleads to another network"},
		{"propagation", associated + "aws_vpn_gateway_route_propagation.a {route_table_id: =aws_route_table.a.id}", "", "subnet a egress unknown\npropagates"},
		{"secondary range", viaNAT + "aws_vpc_ipv4_cidr_block_association.pods {vpc_id: =aws_vpc.main.id, cidr_block: 100.64.0.0/16}\naws_subnet.pods {vpc_id: =aws_vpc_ipv4_cidr_block_association.pods.vpc_id, cidr_block: 100.64.0.0/18}", "", "on aws [10.0.0.0/16 100.64.0.0/16]\nsubnet pods egress none"},
		{"sensitive range", viaNAT + "aws_subnet.a {vpc_id: =aws_vpc.main.id, cidr_block: ~10.0.77.0/24, tags: {Name: ~CANARY}}", "", "subnet a egress nat-gateway\nstands in\n!10.0.77."},
		{"like names", viaNAT + "aws_subnet.b {vpc_id: =aws_vpc.main.id, cidr_block: 10.0.32.0/20, tags: {Name: a}}", "", "pool w in [aws_subnet.a]\nsubnet aws_subnet.b egress"},
		{"name that drives a terminal", viaNAT + `aws_subnet.b {vpc_id: =aws_vpc.main.id, cidr_block: 10.0.32.0/20, tags: {Name: "x\e[2J"}}`, "", "subnet b egress"},
	})
}

func TestPeersAndEndpoints(t *testing.T) {
	const (
		peering = "aws_vpc.far {cidr_block: 10.9.0.0/16}\naws_vpc_peering_connection.far {vpc_id: =aws_vpc.main.id, peer_vpc_id: =aws_vpc.far.id}\n"
		there   = "aws_route.there {route_table_id: =aws_route_table.a.id, destination_cidr_block: 10.9.0.0/16, vpc_peering_connection_id: =aws_vpc_peering_connection.far.id}\n"
		back    = "aws_route.back {destination_cidr_block: 10.0.0.0/16, vpc_peering_connection_id: =aws_vpc_peering_connection.far.id, route_table_id: "
		s3      = "aws_vpc_endpoint.s3 {vpc_id: =aws_vpc.main.id, service_name: com.amazonaws.eu-west-1.s3, vpc_endpoint_type: Gateway, route_table_ids: "
	)
	runCases(t, newVPC+newEKS+viaNAT, []planCase{
		{"peering", peering + there + back + "=aws_vpc.far.default_route_table_id}", "", "peer far [10.9.0.0/16] from [a] back [10.0.0.0/16]\npod>peer:far ipv4 delivered node"},
		{"no route back", peering + there, "", "back []\npod>peer:far ipv4 dropped"},
		{"route back in a local", peering + there + back + "=local.table}", "", "from [a] back [10.0.0.0/20]\n!peer far-"},
		{"no route there", peering, "", "peer far [10.9.0.0/16] from []\nwarning peer-unusable"},
		{"route there in a local", "aws_route.there {route_table_id: =local.table, destination_cidr_block: 192.168.0.0/16, transit_gateway_id: tgw-1}", "", "peer tgw-1 [192.168.0.0/16] from unknown\npod>peer:tgw-1 ipv4 unknown\n!error"},
		{"transit route around the VPC", "aws_route.there {route_table_id: =aws_route_table.a.id, destination_cidr_block: 10.0.0.0/14, transit_gateway_id: =local.hub}", "", "peer transit-gateway [10.1.0.0/16 10.2.0.0/15] from [a]\n!warning"},
		{"ranges from different subnets", "aws_route.one {route_table_id: =aws_route_table.a.id, destination_cidr_block: 10.1.0.0/16, transit_gateway_id: tgw-1}\naws_route.two {route_table_id: =aws_route_table.pub.id, destination_cidr_block: 10.2.0.0/16, transit_gateway_id: tgw-1}", "", "peer tgw-1 [10.1.0.0/16] from [a]\npeer tgw-1-10.2.0.0/16 [10.2.0.0/16] from [pub]"},
		{"VPN by prefix list", "aws_vpn_gateway.office {}\naws_ec2_managed_prefix_list.office {entry: [{cidr: 192.168.1.0/24}, {cidr: 192.168.5.0/24}]}\naws_route.there {route_table_id: =aws_route_table.a.id, destination_prefix_list_id: =aws_ec2_managed_prefix_list.office.id, gateway_id: =aws_vpn_gateway.office.id}", "", "peer office [192.168.1.0/24 192.168.5.0/24] from [a]"},
		{"sensitive id", "aws_route.there {route_table_id: =aws_route_table.a.id, destination_cidr_block: 192.168.0.0/16, transit_gateway_id: ~tgw-CANARY}", "", "peer sensitive [192.168.0.0/16]"},
		{"gateway endpoint", s3 + "=aws_route_table.a.id}", "", "endpoint s3 gateway [a]\npod>cloud:s3 ipv4 delivered node"},
		{"by association", s3 + "'?'}\naws_vpc_endpoint_route_table_association.a {vpc_endpoint_id: =aws_vpc_endpoint.s3.id, route_table_id: =aws_route_table.a.id}", "", "endpoint s3 gateway [a]"},
		{"in no table", s3 + "'?'}", "", "endpoint s3 gateway []\nwarning endpoint-unusable"},
		{"tables in a local", s3 + "=local.tables}", "", "endpoint s3 gateway unknown\npod>cloud:s3 ipv4 unknown\n!endpoint-unusable"},
		{"interface endpoint", "aws_vpc_endpoint.ecr {vpc_id: =aws_vpc.main.id, service_name: com.amazonaws.eu-west-1.ecr.api, vpc_endpoint_type: Interface, subnet_ids: =local.subnets}", "", "pod>cloud:ecr.api ipv4 delivered pod"},
	})
}

const existingVPC = `
aws_vpc.main {id: vpc-1, cidr_block: 10.0.0.0/16, main_route_table_id: rtb-0, default_route_table_id: rtb-0}
aws_subnet.a {id: subnet-a, vpc_id: vpc-1, cidr_block: 10.0.0.0/20}
aws_eks_cluster.main {id: shop, name: shop, vpc_config: [{vpc_id: vpc-1, subnet_ids: [subnet-a]}]}
aws_eks_node_group.main {cluster_name: shop, node_group_name: w, subnet_ids: [subnet-a]}
`

func TestKnownIDs(t *testing.T) {
	const (
		table   = "aws_route_table.a {id: rtb-a, vpc_id: vpc-1, _route: [{cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1, gateway_id: ''}]}\naws_route_table_association.a {subnet_id: subnet-a, route_table_id: rtb-a}\n"
		outside = "-aws_vpc.main {}\n-aws_subnet.a {}\n"
		lookup  = outside + "data.aws_vpc.main {id: vpc-1, cidr_block: 10.0.0.0/16}\ndata.aws_subnet.a {id: subnet-a, vpc_id: vpc-1, cidr_block: 10.0.0.0/20}\n"
	)
	runCases(t, existingVPC, []planCase{
		{"observed route", table, "", "subnet a egress nat-gateway"},
		{"deleted route", table + "-aws_route.out {route_table_id: rtb-a, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1}", "", "subnet a egress none"},
		{"changed route", table + "aws_route.out {route_table_id: rtb-a, destination_cidr_block: 0.0.0.0/0, gateway_id: igw-1}", "", "subnet a egress internet-gateway"},
		{"deleted association", table + "-aws_route_table_association.a {subnet_id: subnet-a, route_table_id: rtb-a}", "", "subnet a egress none"},
		{"main table", "aws_route.out {route_table_id: rtb-0, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1}", "", "subnet a egress nat-gateway"},
		{"adopted main table", "aws_default_route_table.main {id: rtb-0, default_route_table_id: rtb-0, route: [{cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1}]}", "", "subnet a egress nat-gateway"},
		{"table from elsewhere", "aws_route_table_association.a {subnet_id: subnet-a, route_table_id: rtb-9}", "", "subnet a egress unknown"},
		{"ids alone", outside, "", "subnet subnet-a egress unknown\npod>pod ipv4 delivered\npod>internet ipv4 unknown\n!error"},
		{"data sources", lookup, "", "subnet a egress unknown\nsubnet a ranges [10.0.0.0/20]"},
		{"table as a data source", lookup + "data.aws_route_table.a {id: rtb-a, vpc_id: vpc-1, routes: [{cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1}], associations: [{subnet_id: subnet-a, main: false}]}", "", "subnet a egress nat-gateway"},
		{"looked up and managed", table + "data.aws_subnet.same {id: subnet-a, vpc_id: vpc-1, cidr_block: 10.0.0.0/20}", "", "pool w in [a]\n!subnet same"},
	})
}

func TestNetworkAndClusterInTwoFiles(t *testing.T) {
	network := plan(t, existingVPC+"-aws_eks_cluster.main {}\n-aws_eks_node_group.main {}\naws_route.out {route_table_id: rtb-0, destination_cidr_block: 0.0.0.0/0, nat_gateway_id: nat-1}")
	eks := plan(t, existingVPC+"-aws_vpc.main {}\n-aws_subnet.a {}")
	expect(t, "pool w in [a]\npod>internet ipv4 delivered nat-gateway", write(t, "eks.json", eks), write(t, "network.json", network))
}

func TestEKS(t *testing.T) {
	const (
		group = "aws_eks_node_group.main {cluster_name: shop, node_group_name: w, "
		using = group + "subnet_ids: =aws_subnet.a.id, launch_template: [{id: =aws_launch_template.w.id}]}\naws_launch_template.w "
		addon = "aws_eks_addon.cni {cluster_name: shop, addon_name: vpc-cni, configuration_values: "
		ipv6  = `aws_eks_cluster.main {name: shop, vpc_config: [{subnet_ids: =aws_subnet.a.id}], kubernetes_network_config: [{ip_family: ipv6, service_ipv6_cidr: "?"}]}
			aws_subnet.a {vpc_id: =aws_vpc.main.id, cidr_block: 10.0.0.0/20, ipv6_cidr_block: =aws_vpc.main.ipv6_cidr_block, enable_dns64: true}
			aws_route.six {route_table_id: =aws_route_table.a.id, destination_ipv6_cidr_block: "::/0", egress_only_gateway_id: =local.gateway}
			aws_route.nat64 {route_table_id: =aws_route_table.a.id, destination_ipv6_cidr_block: "64:ff9b::/96", nat_gateway_id: =aws_nat_gateway.main.id}
		`
		second = "aws_eks_cluster.two {name: lab, vpc_config: [{subnet_ids: =aws_subnet.pub.id}]}\naws_eks_node_group.two {cluster_name: =aws_eks_cluster.two.id, node_group_name: x, subnet_ids: =aws_subnet.pub.id}"
	)
	script := base64.StdEncoding.EncodeToString([]byte("#!/bin/bash\n/etc/eks/bootstrap.sh shop --b64-cluster-ca CANARY --apiserver-endpoint https://CANARY\n"))
	runCases(t, newVPC+newEKS+viaNAT, []planCase{
		{"defaults", "", "", "pool w pods amazon-vpc aws-eni\npool w masquerade true\ncontrol-plane>pod ipv4 delivered"},
		{"subnets in a local", group + "subnet_ids: =local.subnets, scaling_config: [{max_size: 900}]}", "", "pool w in [unknown-subnet]\npod>internet ipv4 unknown\n!error"},
		{"which a spec supplies", group + "subnet_ids: =local.subnets}", "nodes: [{name: w, subnets: [a]}]", "pod>internet ipv4 delivered"},
		{"in a full VPC", group + "subnet_ids: =local.subnets}\naws_vpc.main {cidr_block: 10.0.0.0/19}", "", "pod>pod ipv4 delivered pod\n!error"},
		{"private or public", group + "subnet_ids: =var.private aws_subnet.a.id aws_subnet.pub.id}", "", "pool w in [unknown-subnet]"},
		{"private and public", group + "subnet_ids: =aws_subnet.a.id aws_subnet.pub.id}", "", "pool w in [a pub]\npod>internet ipv4 delivered mixed"},
		{"public IP off in the template", using + "{network_interfaces: [{associate_public_ip_address: 'false'}]}\n" + group + "subnet_ids: =aws_subnet.pub.id, launch_template: [{id: =aws_launch_template.w.id}]}", "", "public false\nnode>internet ipv4 dropped"},
		{"hop limit", using + "{instance_type: m5.large, metadata_options: [{http_put_response_hop_limit: 2}]}", "", "type m5.large public unset hops 2\npod>metadata ipv4 delivered"},
		{"template's default hop limit", using + "{metadata_options: '?'}", "", "hops 1\npod>metadata ipv4 dropped"},
		{"AL2023's hop limit", group + "subnet_ids: =aws_subnet.a.id, ami_type: AL2023_x86_64_STANDARD}", "", "hops 1"},
		{"template in a local", group + "subnet_ids: =aws_subnet.a.id, ami_type: CUSTOM, launch_template: [{id: =local.template}]}", "", "pool w dns unknown\ndoes not show the launch template"},
		{"older template", using + "{latest_version: 3, user_data: " + script + "}\n" + group + "subnet_ids: =aws_subnet.a.id, launch_template: [{id: =aws_launch_template.w.id, version: '2'}]}", "", "does not show the launch template"},
		{"IPv6", ipv6, "", "subnet a egress nat-gateway, egress-only; dns64 true nat64 true\npod>dns ipv6 delivered\npod>internet ipv6 delivered pod\n!error"},
		{"IPv6 joined with a CA and an endpoint", ipv6 + using + "{image_id: ami-1, user_data: ~" + script + "}", "", "pod>dns ipv6 dropped\nerror wrong-dns"},
		{"user data at apply", using + "{image_id: ami-1, user_data: =aws_eks_cluster.main.endpoint}", "", "pod>dns ipv4 unknown"},
		{"self-managed nodes", using + "{image_id: ami-1, user_data: " + script + "}\naws_autoscaling_group.own {name: own, max_size: 4, vpc_zone_identifier: =aws_subnet.a.id, tag: [{key: kubernetes.io/cluster/shop}], launch_template: [{id: =aws_launch_template.w.id}]}\naws_autoscaling_group.web {name: web}", "", "pool own in [a] count 4\npool own dns [172.20.0.10]\n!pool web"},
		{"add-on", addon + `'{"enableNetworkPolicy": "true", "env": {"AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS": "192.168.0.0/16", "ENABLE_PREFIX_DELEGATION": "true", "X": "CANARY"}}'}`, "", "masquerade true except [192.168.0.0/16]\npolicy true\nprefixes true"},
		{"add-on as YAML", addon + `"env:\n  AWS_VPC_K8S_CNI_EXTERNALSNAT: true"}`, "", "pool w masquerade false"},
		{"add-on with a bad value", addon + `'{"env": {"AWS_VPC_K8S_CNI_EXTERNALSNAT": "CANARY"}}'}`, "", "pool w masquerade true\nwarning key-ignored"},
		{"add-on at apply", addon + "=local.values}", "", "pool w masquerade unknown"},
		{"add-on damaged", addon + "'{CANARY: [}'}", "", "pool w masquerade unknown"},
		{"custom networking", "aws_subnet.pods {id: subnet-p, vpc_id: =aws_vpc.main.id, cidr_block: 10.0.64.0/18, availability_zone: a}\n" + addon + `'{"env": {"AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG": "true"}, "eniConfig": {"subnets": {"a": {"id": "subnet-p"}}}}'}`, "", "podSubnets [pods]"},
		{"custom networking from elsewhere", addon + `'{"env": {"AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG": "true"}}'}`, "", "podSubnets [unknown-subnet]"},
		{"another dataplane", "helm_release.cni {chart: cilium, values: [CANARY]}", "", "pool w pods other\npod>pod ipv4 unknown"},
		{"no node group", "-aws_eks_node_group.main {}", "", "pool default in [a]"},
		{"two clusters", second, "", "name shop\npool w in\n!pool x\nwarning cluster-unchecked: only cluster \"shop\" is checked, and not \"lab\""},
		{"the second by name", second, "name: lab", "pool x in [pub]\n!pool w\n!cluster-unchecked"},
		{"VPC alone", "-aws_eks_cluster.main {}\n-aws_eks_node_group.main {}", "", "subnet a egress nat-gateway\npod>pod ipv4 unknown\nnode>internet ipv4 delivered\n!error"},
		{"VPC and a spec", "-aws_eks_cluster.main {}\n-aws_eks_node_group.main {}", "pods: {addresses: aws-eni, masquerade: false}", "pool default pods plumbline\nerror no-public-address"},
	})
}

func TestNoNetwork(t *testing.T) {
	const want = "holds no AWS or GCP network\npod>pod ipv4 unknown\n!error"
	expect(t, want, write(t, "plan.json", plan(t, "aws_s3_bucket.logs {bucket: CANARY}")))
	expect(t, want, write(t, "empty-state.json", []byte(`{"format_version":"1.0"}`)))
}
