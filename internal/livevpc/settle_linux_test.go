package livevpc_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/fix"
	"github.com/plumbline-cni/plumbline/internal/fleet"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/livevpc"
	"github.com/plumbline-cni/plumbline/internal/spec"
)

const existing = "{name: a, type: Private, zone: eu-west-1b, id: subnet-app}"

func manifest(line string, subnets ...string) string {
	return "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: shop}\nspec:\n  cloudProvider: aws\n" +
		"  networking: {cilium: {ipam: eni, disableMasquerade: true}}\n  " + line + "\n  subnets: [" + strings.Join(subnets, ", ") + "]\n"
}

func checked(t *testing.T, files []input.File) (*cluster.Cluster, *check.Result, string) {
	t.Helper()
	c, err := input.Load(files)
	if err != nil {
		t.Fatal(err)
	}
	w, err := check.Predict(c, fleet.PodsPerNode)
	if err != nil {
		t.Fatal(err)
	}
	result, flows := check.Run(w), ""
	for _, a := range result.Flows {
		flows += fmt.Sprintf("%s > %s %s: %s\n", a.From, a.To, a.Family, a.Verdict)
	}
	return c, result, flows
}

// settled tells in lines what check --aws works from and finds, once import's spec is seen to give the same flows.
func settled(t *testing.T, r livevpc.Request, file string) string {
	t.Helper()
	files, err := read(t, r, file)
	if err != nil {
		t.Fatal(err)
	}
	c, result, text := checked(t, files)
	draft, err := spec.Write(c.Given, "")
	if err != nil {
		t.Fatal(err)
	}
	if _, _, again := checked(t, []input.File{{Name: "imported", Data: draft.YAML}}); again != text {
		t.Errorf("the spec\n%s\ngives\n%s\nand not\n%s", draft.YAML, again, text)
	}
	if err := fix.Offer(files, result); err != nil {
		t.Fatal(err)
	}
	say := func(format string, args ...any) { text += fmt.Sprintf(format+"\n", args...) }
	n, names := c.Given.Network, ""
	for _, s := range n.Subnets {
		names += " " + s.Name.V
		say("%s has %v, nat64 %v", s.Name.V, s.CIDRs.Values(), s.NAT64.V)
		for _, f := range cluster.Families() {
			if way := s.WayOut(f); way.Known() {
				say("%s %s: %s at %s", s.Name.V, f, way.V, way.Pos)
			} else {
				say("%s %s: unknown at %s", s.Name.V, f, way.Pos)
			}
		}
	}
	say("subnets:%s\nnetwork %v\nservices %v", names, n.CIDRs.Values(), c.Services.CIDRs.Values())
	for _, p := range n.Peers {
		say("peer %s %v from %v back %v", p.Name.V, p.CIDRs.Values(), p.Subnets.Values(), p.RoutesBack.Values())
	}
	for _, e := range n.Endpoints {
		say("endpoint %s %s %v", e.Name.V, e.Type.V, e.Subnets.Values())
	}
	for _, f := range result.Findings {
		say("%s at %s: %s", f.ID, f.Position, f.Message)
		for _, offered := range f.Fixes {
			say("fix: %s", offered.Summary)
		}
	}
	return text + strings.Join(c.Assumptions, "\n")
}

// holds wants each part in the text, or with a leading ! not.
func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if rest, absent := strings.CutPrefix(part, "!"); strings.Contains(text, rest) == absent {
			t.Errorf("want %q in\n%s", part, text)
			return
		}
	}
}

// furnish adds targets of every kind, in good and bad states.
func furnish(m *mock) {
	for id, more := range map[string][]string{
		"nat-deleted":  {"subnetId", "subnet-pub", "state", "deleted"},
		"nat-pending":  {"subnetId", "subnet-pub", "state", "pending"},
		"nat-private":  {"subnetId", "subnet-pub", "state", "available", "connectivityType", "private"},
		"nat-inside":   {"subnetId", "subnet-app", "state", "available"},
		"nat-regional": {"routeTableId", "rtb-pub", "state", "available", "availabilityMode", "regional"},
	} {
		m.add("DescribeNatGateways", append(more, "natGatewayId", id, "vpcId", "vpc-1")...)
	}
	m.add("DescribeEgressOnlyInternetGateways", "egressOnlyInternetGatewayId", "eigw-2", "attachmentSet", items(xml("vpcId", "vpc-9", "state", "attached")))
	m.add("DescribeEgressOnlyInternetGateways", "egressOnlyInternetGatewayId", "eigw-1", "attachmentSet", items(xml("vpcId", "vpc-1", "state", "attached")))
	for id, subnet := range map[string]string{"tgw-1": "subnet-app", "tgw-elsewhere": "subnet-pub"} {
		m.add("DescribeTransitGatewayVpcAttachments", "transitGatewayId", id, "vpcId", "vpc-1", "state", "available", "subnetIds", items(subnet))
	}
	m.add("GetManagedPrefixListEntries", "cidr", "192.168.0.0/24")
	m.add("GetManagedPrefixListEntries", "cidr", "192.168.9.0/24")
}

func peering(m *mock, owner string) {
	m.add("DescribeVpcPeeringConnections", "vpcPeeringConnectionId", "pcx-1", "status", xml("code", "active"),
		"accepterVpcInfo", xml("vpcId", "vpc-1"), "requesterVpcInfo", xml("vpcId", "vpc-2", "ownerId", owner, "cidrBlock", "172.31.0.0/16"))
	m.table("vpc-2", "rtb-far", "main", "10.0.1.0/24 pcx-1", "10.0.0.0/24 pcx-1 blackhole")
}

func TestRoutes(t *testing.T) {
	const at = " at aws:rtb-app[0.0.0.0/0]"
	for routes, want := range map[string][]string{
		"":                                              {"app ipv4: none at aws:rtb-app\n", "app ipv6: none", "!route-dead"},
		"0.0.0.0/0 nat-1":                               {"app ipv4: nat-gateway" + at, "node > internet ipv4: delivered", "!route-dead"},
		"0.0.0.0/0 nat-1 blackhole":                     {"app ipv4: none" + at, "route-dead" + at, "it is a blackhole"},
		"0.0.0.0/0 nat-deleted":                         {"app ipv4: none", "state is deleted"},
		"0.0.0.0/0 nat-pending":                         {"app ipv4: unknown at aws:nat-pending"},
		"0.0.0.0/0 nat-private":                         {"app ipv4: none at aws:nat-private", "the gateway is private"},
		"0.0.0.0/0 nat-inside":                          {"app ipv4: none", "rtb-app, has no way out"},
		"0.0.0.0/0 nat-regional":                        {"app ipv4: nat-gateway", "!taken to reach"},
		"0.0.0.0/0 nat-shared":                          {"app ipv4: nat-gateway", "taken to reach the internet"},
		"0.0.0.0/0 igw-1,::/0 igw-1":                    {"app ipv4: internet-gateway", "app ipv6: internet-gateway"},
		"0.0.0.0/0 igw-2,::/0 eigw-2":                   {"app ipv4: none", "app ipv6: none", "not attached"},
		"::/0 eigw-1,64:ff9b::/96 nat-1":                {"app ipv6: egress-only", "nat64 true"},
		"64:ff9b::/96 nat-1 blackhole":                  {"!nat64 true"},
		"0.0.0.0/0 tgw-1":                               {"app ipv4: unknown" + at, "beyond that is unknown", "!peer tgw"},
		"0.0.0.0/0 tgw-elsewhere":                       {"app ipv4: none", "attached to no subnet in eu-west-1b"},
		"0.0.0.0/0 vpce-firewall":                       {"app ipv4: unknown" + at},
		"0.0.0.0/0 pcx-1":                               {"app ipv4: none" + at, "peer pcx-1 [172.31.0.0/16] from [app]"},
		"0.0.0.0/0 nat-1,0.0.0.0/1 eni-1":               {"app ipv4: unknown at aws:rtb-app[0.0.0.0/1]"},
		"8.8.8.0/24 nat-1":                              {"app ipv4: unknown"},
		"100.96.1.0/24 eni-1":                           {"app ipv4: none", "100.96.1.0/24 are not modelled"},
		"172.16.0.0/12 pcx-1":                           {"peer pcx-1 [172.31.0.0/16] from [app] back [10.0.1.0/24]"},
		"172.31.0.0/16 pcx-1 blackhole":                 {"peer pcx-1 [172.31.0.0/16] from []", "route-dead"},
		"10.0.0.0/15 tgw-1":                             {"peer tgw-1 [10.1.0.0/16] from [app] back []", "What lies beyond tgw-1 is unknown", "peer-routes-unknown", "!routes the nodes' subnets"},
		"10.8.0.0/16 vgw-1,10.8.0.0/16 tgw-1":           {"peer tgw-1 [10.8.0.0/16]", "!vgw-1"},
		"pl-1 tgw-1,192.168.0.0/24 vgw-1":               {"peer tgw-1 [192.168.0.0/24 192.168.9.0/24] from [app]", "!vgw-1"},
		"10.8.0.0/16 tgw-1,10.8.1.0/24 tgw-2 blackhole": {"peer tgw-2 [10.8.1.0/24] from []", "node > peer:tgw-2 ipv4: dropped"},
	} {
		t.Run(routes, func(t *testing.T) {
			m := newMock(t)
			furnish(m)
			peering(m, "1")
			m.table("vpc-1", "rtb-app", "main", strings.FieldsFunc(routes, func(r rune) bool { return r == ',' })...)
			holds(t, settled(t, livevpc.Request{VPC: "vpc-1"}, ""), want...)
		})
	}
}

func TestSubnetsThatDisagreeOrAreBlocked(t *testing.T) {
	m := newMock(t)
	peering(m, "another account")
	m.subnet("subnet-c", "c", "10.0.2.0/24", tagged("app"))
	m.subnet("subnet-d", "c", "10.0.3.0/24", tagged("two&#10;lines"), xml("blockPublicAccessStates", xml("internetGatewayBlockMode", "block-ingress")))
	m.table("vpc-1", "rtb-app", "main", "0.0.0.0/0 igw-1", "192.168.0.0/16 tgw-1")
	m.table("vpc-1", "rtb-c", "subnet-c", "192.168.0.0/16 vgw-1")
	holds(t, settled(t, livevpc.Request{VPC: "vpc-1"}, ""), "subnets: public subnet-app subnet-c subnet-d\n", "subnet-d ipv4: unknown", "Block Public Access",
		"peer pcx-1 [172.31.0.0/16] from [] back []", "route 192.168.0.0/16 to different targets", "node > peer:tgw-1 ipv4: unknown")
}

func TestSettling(t *testing.T) {
	const ours = "apiVersion: plumbline/v1\npods: {addresses: aws-eni, families: ipv4}\n"
	for name, c := range map[string]struct {
		file string
		want []string
	}{
		"by id": {manifest("networkID: vpc-1", existing), []string{
			"subnets: a\n", "a ipv6: none", "a has [10.0.1.0/24]", "network [10.0.0.0/16]\n", "pod > internet ipv4: delivered", "!live-differs",
			"peer pcx-1 [172.31.0.0/16] from [a]", "endpoint s3 gateway [a]", "endpoint sts interface []", "!endpoint ecr",
		}},
		"by range, with a fix that changes what is live": {manifest("networkID: vpc-1", "{name: a, type: Private, cidr: 10.0.0.0/24, egress: External}"), []string{
			"a ipv4: internet-gateway at aws:rtb-pub", "pod > internet ipv4: dropped", "!peer pcx-1", "!endpoint s3", `fix: route subnet "a" through a NAT gateway`, "!live-differs",
		}},
		"one subnet twice": {manifest("", existing, "{name: b, type: Utility, id: subnet-app}"), []string{"b ipv4: nat-gateway", "b has []"}},
		"a stated way out stays": {manifest("networkID: vpc-1", "{name: a, type: Public, cidr: 10.0.1.0/24}"), []string{
			"a ipv4: internet-gateway at in.yaml", `live-differs at in.yaml:8:23: the IPv4 way out of subnet "a" is internet-gateway here, but nat-gateway at aws:rtb-app[0.0.0.0/0]`,
		}},
		"other contradictions": {manifest("networkID: vpc-1\n  networkCIDR: 10.0.0.0/17",
			"{name: a, type: Private, id: subnet-app, zone: eu-west-1c, cidr: 10.0.7.0/24}", "{name: b, type: Private, id: subnet-gone}",
			"{name: c, type: Private, cidr: 10.0.0.0/25}", "{name: d, type: Private, cidr: 10.0.9.0/24}"), []string{
			"a has [10.0.7.0/24]", "is 10.0.7.0/24 here", "is eu-west-1c here", "the network has 10.0.0.0/17 here", "vpc-1 has no such subnet",
			"b ipv4: unknown", "which overlaps 10.0.0.0/24", `"d" was not found`,
		}},
		"a spec that names live things": {ours + "nodes: [{name: w, subnets: subnet-app}]\nnetwork: {subnets: [{name: public, egress: unknown}], peers: [{name: pcx-1}]}", []string{
			"subnets: public subnet-app\n", "public ipv4: internet-gateway", "peer pcx-1 [172.31.0.0/16] from [subnet-app] back [10.0.1.0/24]", "!live-differs",
		}},
		"a spec's own peers and endpoints": {ours + "network:\n  endpoints: [ecr.api, {name: s3, subnets: public}]\n" +
			"  peers: [{name: db, cidrs: 172.31.0.0/16, subnets: unknown, routesBack: 10.0.0.0/16}, {name: lost, cidrs: 192.168.0.0/16}]", []string{
			"peer db [172.31.0.0/16] from [app] back [10.0.0.0/16]", "!peer pcx-1", `peer "db" routes 10.0.0.0/24`, "peer lost is routed from public, app here",
			"endpoint s3 is routed from public here", "an endpoint for ecr.api here",
		}},
		"what is unknown of a peering": {ours + "network: {peers: [{name: db, cidrs: 172.31.0.0/16, routesBack: unknown}]}", []string{"back [10.0.1.0/24]"}},
		"peers beyond a transit gateway": {ours + "nodes: [{name: w, subnets: app}]\n" +
			"network: {peers: [{name: told, cidrs: 10.8.0.0/24, routesBack: 10.0.0.0/16}, {name: untold, cidrs: 10.8.1.0/24}]}", []string{
			"node > peer:told ipv4: delivered", "node > peer:untold ipv4: unknown", "node > peer:tgw-1 ipv4: unknown", "!live-differs",
		}},
		"a state that has only ids": {`{"format_version": "1.0", "values": {"root_module": {"resources": [{"address": "aws_eks_cluster.c", "type": "aws_eks_cluster",
			"values": {"name": "c", "vpc_config": [{"vpc_id": "vpc-1", "subnet_ids": ["subnet-app"]}]}}]}}}`, []string{
			"subnet-app has [10.0.1.0/24]", "pod > internet ipv4: delivered", "!live-differs",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			peering(m, "1")
			m.table("vpc-1", "rtb-app", "subnet-app", "0.0.0.0/0 nat-1", "172.31.0.0/16 pcx-1", "pl-s3 vpce-1", "10.8.0.0/16 tgw-1")
			endpoint := func(service, kind, state string, more ...string) {
				m.add("DescribeVpcEndpoints", append(more, "vpcEndpointId", "vpce-"+service, "vpcId", "vpc-1",
					"serviceName", "com.amazonaws.eu-west-1."+service, "vpcEndpointType", kind, "state", state)...)
			}
			endpoint("s3", "Interface", "available")
			endpoint("s3", "Gateway", "available", "routeTableIdSet", items("rtb-app"))
			endpoint("sts", "Interface", "Available", "privateDnsEnabled", "true", "subnetIdSet", items("subnet-pub"))
			endpoint("ecr.api", "Interface", "deleted")
			var r livevpc.Request
			if strings.HasPrefix(c.file, ours) {
				r.VPC = "vpc-1"
			}
			holds(t, settled(t, r, c.file), c.want...)
			if m.calls["GetManagedPrefixListEntries"] > 0 {
				t.Error("an endpoint's prefix list was read")
			}
		})
	}
}

func TestAnIPv6ClusterOnEKS(t *testing.T) {
	m := newMock(t)
	m.table("vpc-1", "rtb-app", "main", "0.0.0.0/0 nat-1", "::/0 eigw-1", "64:ff9b::/96 nat-1")
	m.fault = func(w http.ResponseWriter, r *http.Request, action string, _ int) bool {
		if r.URL.Path == "/clusters/shop" {
			fmt.Fprint(w, `{"cluster": {"name": "shop", "resourcesVpcConfig": {"vpcId": "vpc-1", "subnetIds": ["subnet-app"]},
				"kubernetesNetworkConfig": {"ipFamily": "ipv6", "serviceIpv6Cidr": "fd00:1::/108"}}}`)
		} else if action == "" {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"__type": "AccessDeniedException"}`)
		}
		return action == ""
	}
	shop := livevpc.Request{EKSCluster: "shop"}
	holds(t, settled(t, shop, ""), "services [fd00:1::/108]", "pod > internet ipv6: delivered", "control-plane > pod ipv6: delivered")
	holds(t, settled(t, shop, "apiVersion: plumbline/v1\nservices: {cidrs: 'fd00:2::/108'}"), "services [fd00:2::/108]", "but fd00:1::/108 at aws:eks/shop")
	_, err := read(t, livevpc.Request{EKSCluster: "other"}, "")
	wantError(t, err, "AWS denies eks:DescribeCluster")
}
