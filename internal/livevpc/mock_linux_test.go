package livevpc_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/livevpc"
	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { sandbox.Isolated(m) }

// The elements in which EC2 lists what each call returns.
var sets = map[string]string{
	"DescribeVpcs": "vpcSet", "DescribeSubnets": "subnetSet", "DescribeRouteTables": "routeTableSet", "DescribeVpcEndpoints": "vpcEndpointSet",
	"DescribeInternetGateways": "internetGatewaySet", "DescribeEgressOnlyInternetGateways": "egressOnlyInternetGatewaySet",
	"DescribeNatGateways": "natGatewaySet", "DescribeVpcPeeringConnections": "vpcPeeringConnectionSet",
	"DescribeTransitGatewayVpcAttachments": "transitGatewayVpcAttachments", "GetManagedPrefixListEntries": "entrySet",
}

// A mock is an EC2 that lists one item on each page, after a first page that is empty.
type mock struct {
	mu    sync.Mutex
	items map[string][]string
	calls map[string]int
	// fault may answer in its place. The calls of an action count from one.
	fault func(w http.ResponseWriter, r *http.Request, action string, call int) bool
}

// xml takes pairs of a name and its content.
func xml(pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf("<%s>%s</%[1]s>", pairs[i], pairs[i+1])
	}
	return text
}

func items(all ...string) (text string) {
	for _, one := range all {
		text += xml("item", one)
	}
	return text
}

func tagged(name string) string { return xml("tagSet", items(xml("key", "Name", "value", name))) }

func (m *mock) add(action string, pairs ...string) {
	m.items[action] = append(m.items[action], xml(pairs...))
}

func (m *mock) subnet(id, zone, cidr string, more ...string) {
	m.items["DescribeSubnets"] = append(m.items["DescribeSubnets"],
		xml("subnetId", id, "vpcId", "vpc-1", "availabilityZone", "eu-west-1"+zone, "cidrBlock", cidr)+strings.Join(more, ""))
}

// table takes routes like "0.0.0.0/0 nat-1 blackhole". Its subnet can be "main".
func (m *mock) table(vpc, id, subnet string, routes ...string) {
	association := xml("subnetId", subnet)
	if subnet == "main" {
		association = xml("main", "true")
	}
	all := []string{xml("destinationCidrBlock", "10.0.0.0/16", "gatewayId", "local", "state", "active")}
	for _, r := range routes {
		words := append(strings.Fields(r), "active")
		to, origin := "destinationCidrBlock", "CreateRoute"
		if strings.HasPrefix(r, "pl-") {
			to = "destinationPrefixListId"
		} else if strings.Contains(words[0], ":") {
			to = "destinationIpv6CidrBlock"
		}
		kind, _, _ := strings.Cut(words[1], "-")
		key := map[string]string{
			"nat": "natGatewayId", "tgw": "transitGatewayId", "pcx": "vpcPeeringConnectionId", "eigw": "egressOnlyInternetGatewayId",
			"eni": "networkInterfaceId", "igw": "gatewayId", "vgw": "gatewayId", "vpce": "gatewayId",
		}[kind]
		if kind == "vgw" {
			origin = "EnableVgwRoutePropagation"
		}
		all = append(all, xml(to, words[0], key, words[1], "state", words[2], "origin", origin))
	}
	m.add("DescribeRouteTables", "routeTableId", id, "vpcId", vpc, "associationSet", items(association), "routeSet", items(all...))
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	action := r.FormValue("Action")
	if m.calls[action]++; m.fault != nil && m.fault(w, r, action, m.calls[action]) {
		return
	}
	var all []string
	for _, item := range m.items[action] {
		if strings.Contains(item, r.FormValue("Filter.1.Value.1")) {
			all = append(all, item)
		}
	}
	page, _ := strconv.Atoi(r.FormValue("NextToken"))
	var body string
	switch {
	case action == "DescribeVpcs":
		body = xml(sets[action], items(all...))
	case page > 0:
		body = xml(sets[action], items(all[page-1]))
		fallthrough
	default:
		if page < len(all) {
			body += xml("nextToken", strconv.Itoa(page+1))
		}
	}
	fmt.Fprint(w, xml(action+"Response", body))
}

// newMock serves a VPC with a public subnet that holds nat-1, and the subnet "app", which has no table yet.
func newMock(t *testing.T) *mock {
	t.Helper()
	m := &mock{items: map[string][]string{}, calls: map[string]int{}}
	m.add("DescribeVpcs", "vpcId", "vpc-1", "ownerId", "1", "cidrBlock", "10.0.0.0/16",
		"ipv6CidrBlockAssociationSet", items(xml("ipv6CidrBlock", "2600:1f00::/56")),
		"cidrBlockAssociationSet", items(xml("cidrBlock", "10.9.0.0/16", "cidrBlockState", xml("state", "disassociated"))))
	m.subnet("subnet-pub", "a", "10.0.0.0/24", tagged("public"))
	m.subnet("subnet-app", "b", "10.0.1.0/24", tagged("app"), xml("enableDns64", "true", "ipv6CidrBlockAssociationSet", items(xml("ipv6CidrBlock", "2600:1f00::/64"))))
	m.table("vpc-1", "rtb-pub", "subnet-pub", "0.0.0.0/0 igw-1")
	m.add("DescribeInternetGateways", "internetGatewayId", "igw-1", "attachmentSet", items(xml("vpcId", "vpc-1", "state", "available")))
	m.add("DescribeNatGateways", "natGatewayId", "nat-1", "vpcId", "vpc-1", "subnetId", "subnet-pub", "state", "available")
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"ENDPOINT_URL": server.URL, "ENDPOINT_URL_EC2": server.URL, "ENDPOINT_URL_EKS": server.URL, "REGION": "eu-west-1", "DEFAULT_REGION": "", "PROFILE": "", "CA_BUNDLE": "",
		"ACCESS_KEY_ID": "fake", "SECRET_ACCESS_KEY": "fake", "SESSION_TOKEN": sandbox.AWSSessionToken,
		"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": "/dev/null", "SHARED_CREDENTIALS_FILE": "/dev/null",
	} {
		t.Setenv("AWS_"+name, value)
	}
	return m
}

// read does what --aws does, for a file that may be empty.
func read(t *testing.T, r livevpc.Request, file string) ([]input.File, error) {
	t.Helper()
	var files []input.File
	var d cluster.Description
	if file != "" {
		var err error
		files = []input.File{{Name: "in.yaml", Data: []byte(file)}}
		if d, err = input.Describe(files); err != nil {
			t.Fatal(err)
		}
	}
	if r.Timeout == 0 {
		r.Timeout = 2 * time.Minute
	}
	vpc, err := livevpc.Read(t.Context(), r, d)
	if err != nil {
		return nil, err
	}
	return append(files, input.File{Name: vpc.Pos.File, Settle: vpc.Settle}), nil
}
