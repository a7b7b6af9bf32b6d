//go:build e2e && linux

// Package livevpc_test runs import --aws and check --aws against moto, on the loopback of a sandbox.
package livevpc_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

func TestMain(m *testing.M) { os.Exit(sandbox.Run(m.Run, sandbox.OurCommand)) }

const motoHost = "127.0.0.1:5000"

type account struct {
	*testing.T
	host *sandbox.Host
	// endpoint is a proxy to moto that counts Plumbline's calls, and fails any that could write.
	endpoint string
	calls    atomic.Int64
}

func post(service, path, kind, body string) (string, error) {
	request, err := http.NewRequest(http.MethodPost, "http://"+motoHost+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", kind)
	// moto takes the service and the region from here, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=fake/20260101/eu-west-1/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	if answer.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", body, answer.Status, text)
	}
	return string(text), err
}

// ec2 makes a call with arguments like "VpcId=vpc-1", and returns the first id of the kind in the answer.
func (a *account) ec2(kind, action string, args ...string) string {
	a.Helper()
	text, err := post("ec2", "/", "application/x-www-form-urlencoded", "Version=2016-11-15&Action="+action+"&"+strings.Join(args, "&"))
	if err != nil {
		a.Fatal(err)
	}
	return regexp.MustCompile(`\b` + kind + `-[0-9a-f]{8,}`).FindString(text)
}

func startMoto(t *testing.T) *account {
	t.Helper()
	a := &account{T: t, host: sandbox.HostOf(t, "account", os.Getpid())}
	a.host.Start("moto", sandbox.Command{Args: []string{"moto_server", "-H", "127.0.0.1", "-p", "5000"}, Env: []string{"MOTO_EC2_LOAD_DEFAULT_AMIS=false"}})
	sandbox.Await(t, "moto", func() error {
		_, err := post("ec2", "/", "application/x-www-form-urlencoded", "Version=2016-11-15&Action=DescribeVpcs")
		return err
	})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: motoHost})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.calls.Add(1)
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodGet && !regexp.MustCompile(`^Action=(Describe|Get)`).Match(body) {
			t.Errorf("a call that may write: %s", body)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	a.endpoint = server.URL
	return a
}

// run wants the exit code, and each pattern in the output, or with a leading ! not.
func (a *account) run(code int, args string, patterns ...string) string {
	a.Helper()
	result := a.host.Exec(sandbox.Command{Args: append([]string{sandbox.Plumbline(a)}, strings.Fields(args)...), Env: []string{
		"AWS_ENDPOINT_URL_EC2=" + a.endpoint, "AWS_ENDPOINT_URL_EKS=" + a.endpoint, "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=eu-west-1",
		"AWS_ACCESS_KEY_ID=fake", "AWS_SECRET_ACCESS_KEY=fake", "AWS_PROFILE=", "AWS_CA_BUNDLE=", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}})
	a.Logf("plumbline %s\n%s%s", args, result.Stdout, result.Stderr)
	if result.Code != code {
		a.Errorf("exit %d, want %d", result.Code, code)
	}
	for _, pattern := range patterns {
		if rest, absent := strings.CutPrefix(pattern, "!"); regexp.MustCompile(rest).MatchString(result.Stdout+result.Stderr) == absent {
			a.Errorf("want %s", pattern)
		}
	}
	return result.Stdout
}

// flows runs check, and wants verdicts like "pod internet delivered".
func (a *account) flows(args string, want ...string) string {
	a.Helper()
	var report struct {
		Flows []struct{ From, To, Verdict string }
	}
	result := a.run(0, "check -o json "+args)
	if err := json.Unmarshal([]byte(result), &report); err != nil {
		a.Fatal(err)
	}
	all := fmt.Sprint(report.Flows)
	for _, flow := range want {
		if !strings.Contains(all, "{"+flow+"}") {
			a.Errorf("want %s in %s", flow, all)
		}
	}
	return all
}

func TestTheLiveVPCAgainstMoto(t *testing.T) {
	a := startMoto(t)
	vpc, far := a.ec2("vpc", "CreateVpc", "CidrBlock=10.0.0.0/16", "AmazonProvidedIpv6CidrBlock=true"), a.ec2("vpc", "CreateVpc", "CidrBlock=172.30.0.0/16")
	in := "VpcId=" + vpc
	a.ec2("", "AssociateVpcCidrBlock", in, "CidrBlock=100.64.0.0/16")
	subnet := func(name, cidr string, more ...string) string {
		id := a.ec2("subnet", "CreateSubnet", append(more, in, "AvailabilityZone=eu-west-1a", "CidrBlock="+cidr)...)
		a.ec2("", "CreateTags", "ResourceId.1="+id, "Tag.1.Key=Name", "Tag.1.Value="+name)
		return id
	}
	tableFor := func(subnet string) string {
		id := a.ec2("rtb", "CreateRouteTable", in)
		a.ec2("", "AssociateRouteTable", "RouteTableId="+id, "SubnetId="+subnet)
		return id
	}
	route := func(table, to, target string) {
		a.ec2("", "CreateRoute", "RouteTableId="+table, "Destination"+to, target)
	}
	mainOf := func(vpc string) string {
		return a.ec2("rtb", "DescribeRouteTables", "Filter.1.Name=vpc-id", "Filter.1.Value.1="+vpc, "Filter.2.Name=association.main", "Filter.2.Value.1=true")
	}
	main := mainOf(vpc)
	public, private, transit := subnet("public", "10.0.0.0/24"), subnet("private", "10.0.1.0/24"), subnet("transit", "10.0.2.0/24")
	publicTable, transitTable := tableFor(public), tableFor(transit)
	dual := tableFor(subnet("dual", "10.0.3.0/24", "Ipv6CidrBlock=2600:1f00::/64"))

	igw := a.ec2("igw", "CreateInternetGateway")
	a.ec2("", "AttachInternetGateway", in, "InternetGatewayId="+igw)
	nat := a.ec2("nat", "CreateNatGateway", "SubnetId="+public, "AllocationId="+a.ec2("eipalloc", "AllocateAddress", "Domain=vpc"))
	tgw, pcx := a.ec2("tgw", "CreateTransitGateway"), a.ec2("pcx", "CreateVpcPeeringConnection", "VpcId="+far, "PeerVpcId="+vpc)
	a.ec2("", "AcceptVpcPeeringConnection", "VpcPeeringConnectionId="+pcx)
	a.ec2("", "CreateTransitGatewayVpcAttachment", in, "TransitGatewayId="+tgw, "SubnetIds.1="+transit)
	list := a.ec2("pl", "CreateManagedPrefixList", "PrefixListName=offices", "AddressFamily=IPv4", "MaxEntries=5", "Entry.1.Cidr=192.168.0.0/16")
	route(publicTable, "CidrBlock=0.0.0.0/0", "GatewayId="+igw)
	route(transitTable, "CidrBlock=0.0.0.0/0", "TransitGatewayId="+tgw)
	route(dual, "Ipv6CidrBlock=::/0", "EgressOnlyInternetGatewayId="+a.ec2("eigw", "CreateEgressOnlyInternetGateway", in))
	route(main, "CidrBlock=0.0.0.0/0", "NatGatewayId="+nat)
	route(main, "CidrBlock=172.30.0.0/16", "VpcPeeringConnectionId="+pcx)
	route(main, "PrefixListId="+list, "TransitGatewayId="+tgw)
	route(mainOf(far), "CidrBlock=10.0.0.0/16", "VpcPeeringConnectionId="+pcx)
	a.ec2("", "CreateVpcEndpoint", in, "ServiceName=com.amazonaws.eu-west-1.s3", "VpcEndpointType=Gateway", "RouteTableId.1="+main)
	a.ec2("", "CreateVpcEndpoint", in, "ServiceName=com.amazonaws.eu-west-1.sts", "VpcEndpointType=Interface", "SubnetId.1="+private, "PrivateDnsEnabled=true")
	if _, err := post("eks", "/clusters", "application/json", `{"name": "shop", "roleArn": "arn:aws:iam::123456789012:role/eks",
		"resourcesVpcConfig": {"subnetIds": ["`+private+`"]}, "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16"}}`); err != nil {
		t.Fatal(err)
	}

	file := func(name, text string) string { return sandbox.WriteFile(t, filepath.Join(t.TempDir(), name), text) }
	manifest := func(subnet string) string {
		return file("kops.yaml", "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: shop}\nspec:\n  cloudProvider: aws\n  networkID: "+vpc+
			"\n  networking: {cilium: {ipam: eni, disableMasquerade: true, enableBPFMasquerade: false}}\n  nonMasqueradeCIDR: 172.20.0.0/16\n  serviceClusterIPRange: 172.20.0.0/20\n  subnets: [{name: a, zone: eu-west-1a, "+subnet+"}]\n")
	}
	behindNAT := manifest("type: Private, id: " + private)
	a.flows(behindNAT, "pod internet unknown")
	if a.calls.Load() != 0 {
		t.Error("AWS was called without --aws")
	}
	live := a.flows("--aws "+behindNAT, "pod internet delivered", "pod peer:"+pcx+" delivered", "pod cloud:s3 delivered", "pod cloud:sts delivered")
	if imported := a.flows(file("spec.yaml", a.run(0, "import --aws "+behindNAT))); imported != live {
		t.Errorf("the imported spec gives %s, not %s", imported, live)
	}
	a.flows("--aws "+manifest("type: Private, egress: External, cidr: 10.0.2.0/24"), "pod internet unknown")
	a.run(1, "check --aws "+manifest("type: Public, id: "+public), "no-public-address")
	a.run(0, "explain --aws --from pod --to internet "+behindNAT, "NAT gateway .* aws:"+main+`\[0.0.0.0/0\]`)
	a.run(0, "check --aws "+manifest("type: Private, cidr: 10.0.0.0/24"), "live-differs", "is nat-gateway here, but internet-gateway")

	a.run(0, "import --aws --vpc "+vpc, `10.0.0.0/16, 100.64.0.0/16`, `egress: nat-gateway # aws:`+main, `egress: internet-gateway # aws:`+publicTable,
		`aws:`+transitTable+`.* leads to `+tgw, `egress: unknown`, `egress6: egress-only`, `name: `+tgw+`.*\n.*192.168.0.0/16.*\n.*\[private, transit\]`, `routesBack: \[10.0.0.0/16\]`, "!172.31")
	a.flows(file("eks.yaml", a.run(0, "import --aws --eks-cluster shop", "name: shop", "dataplane: amazon-vpc", "172.20.0.0/16")),
		"pod internet delivered", "control-plane pod delivered")
	a.run(2, "import --aws --vpc vpc-0123456789abcdef0", "this account has no vpc-0123456789abcdef0 in eu-west-1")
	a.run(2, "import --aws --region us-east-1 --vpc "+vpc, "has no "+vpc+" in us-east-1")
	a.run(2, "import --aws --eks-cluster other", `has no EKS cluster "other"`)

	a.ec2("", "DeleteNatGateway", "NatGatewayId="+nat)
	a.run(1, "check --aws --fail-on warning -o github "+behindNAT, "::warning title=route-dead::aws:"+main)
	for _, output := range []string{"sarif", "markdown", "html"} {
		a.run(0, "check --aws -o "+output+" "+behindNAT, "route-dead", main)
	}
}
