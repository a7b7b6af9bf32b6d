package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/plan"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// An Instance is what EC2's metadata service says of a node's network.
type Instance struct {
	VPC []netip.Prefix
	// ENIs has the primary one first, and then goes by device number.
	ENIs []ENI
	// PodFamilies is set by the agent, which may not have got an address in them yet.
	PodFamilies []cluster.Family
}

// An ENI is one interface of an [Instance].
type ENI struct {
	plan.ENI
	MAC string
	// Addresses are the interface's own, each with the length of its subnet.
	Addresses []netip.Prefix
}

// Families lists the families in which the instance has addresses for pods.
func (in *Instance) Families() []cluster.Family {
	if in.PodFamilies != nil {
		return in.PodFamilies
	}
	return keep(cluster.Families(), func(f cluster.Family) bool {
		return slices.ContainsFunc(in.ENIs, func(e ENI) bool { return f.Range(e.PodAddresses).IsValid() })
	})
}

// Attach returns the links with each one's ENI filled in, matched by MAC.
func (in *Instance) Attach(links []Link) ([]Link, error) {
	links = slices.Clone(links)
	for n, eni := range in.ENIs {
		primary := n == 0
		if !primary && len(eni.PodAddresses) == 0 {
			continue // it is there for something else, and stays as it is
		}
		i := slices.IndexFunc(links, func(l Link) bool { return strings.EqualFold(l.MAC, eni.MAC) })
		if i < 0 {
			return nil, fmt.Errorf("no link has the MAC of ENI %d, %s\n\t"+
				"if the ENI is being attached or detached, try again in a moment", eni.Device, eni.MAC)
		}
		// The operating system may leave a secondary ENI bare, or put the pods'
		// addresses on any of them, so only EC2 knows which address is the link's own.
		own := eni.Addresses
		if primary {
			own = keep(own, func(p netip.Prefix) bool {
				return slices.ContainsFunc(links[i].Addresses, func(held netip.Prefix) bool { return held.Addr() == p.Addr() })
			})
			if len(own) == 0 {
				return nil, fmt.Errorf("%s is the primary ENI but holds none of its addresses (%s)\n\t"+
					"set the node's own network up first", links[i].Name, prefixes.Join(eni.Addresses))
			}
		}
		links[i].ENI, links[i].Addresses = &eni.ENI, own
	}
	return links, nil
}

// ReadInstance asks EC2's metadata service, by IMDSv2. Like the AWS SDKs it obeys
// AWS_EC2_METADATA_SERVICE_ENDPOINT, its _MODE, and AWS_EC2_METADATA_DISABLED.
func ReadInstance(ctx context.Context) (*Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataLimit)
	defer cancel()
	web := metadataClient()
	defer web.CloseIdleConnections()
	r := &ec2Reader{client: ec2Client(web)}
	in := r.instance(ctx)
	if r.err != nil {
		return nil, fmt.Errorf("read this node's ENIs from the EC2 metadata service: %w\n\t"+
			"aws-eni addresses need an EC2 instance with IMDSv2 enabled", r.err)
	}
	return in, nil
}

func ec2Client(web *http.Client) *imds.Client {
	options := imds.Options{HTTPClient: web, EnableFallback: aws.FalseTernary}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv6") {
		options.EndpointMode = imds.EndpointModeStateIPv6
	}
	return imds.New(options)
}

// An ec2Reader keeps its first error, and asks nothing more after it.
type ec2Reader struct {
	client *imds.Client
	err    error
}

func (r *ec2Reader) instance(ctx context.Context) *Instance {
	const macs = "network/interfaces/macs/"
	primary := strings.Join(r.lines(ctx, "mac"), "")
	in := &Instance{}
	for _, entry := range r.lines(ctx, macs) {
		mac := strings.TrimSuffix(entry, "/")
		in.ENIs = append(in.ENIs, r.eni(ctx, mac, macs+mac+"/"))
	}
	slices.SortFunc(in.ENIs, func(a, b ENI) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.MAC, b.MAC)) })
	in.ENIs = toFront(in.ENIs, func(e ENI) bool { return e.MAC == primary })
	if r.err == nil && (len(in.ENIs) == 0 || in.ENIs[0].MAC != primary) {
		r.err = fmt.Errorf("%s does not list the primary MAC %q", macs, primary)
	}
	in.VPC = r.ranges(ctx, macs+primary+"/", "vpc-ipv4-cidr-blocks", "vpc-ipv6-cidr-blocks")
	return in
}

func (r *ec2Reader) eni(ctx context.Context, mac, dir string) ENI {
	eni := ENI{MAC: mac}
	if device := parseLines(ctx, r, dir+"device-number", strconv.Atoi); len(device) == 1 {
		eni.Device = device[0]
	} else if r.err == nil {
		r.err = fmt.Errorf("%sdevice-number is missing", dir)
	}
	for _, f := range cluster.Families() {
		addrs := parseLines(ctx, r, dir+cluster.Pick(f, "local-ipv4s", "ipv6s"), netip.ParseAddr)
		delegated := r.ranges(ctx, dir, cluster.Pick(f, "ipv4-prefix", "ipv6-prefix"))
		subnet := f.Range(r.ranges(ctx, dir, cluster.Pick(f, "subnet-ipv4-cidr-block", "subnet-ipv6-cidr-blocks")))
		if !subnet.IsValid() {
			continue // an IPv6-only instance still lists a link-local IPv4 address
		}
		eni.Subnets = append(eni.Subnets, subnet)
		var forPods []netip.Prefix
		for i, a := range addrs {
			if i == 0 {
				eni.Addresses = append(eni.Addresses, netip.PrefixFrom(a, subnet.Bits()))
			} else {
				forPods = append(forPods, prefixes.Single(a))
			}
		}
		// EC2 promises no order, and another order would be another plan.
		forPods = append(forPods, delegated...)
		slices.SortFunc(forPods, netip.Prefix.Compare)
		eni.PodAddresses = append(eni.PodAddresses, forPods...)
	}
	return eni
}

func (r *ec2Reader) ranges(ctx context.Context, dir string, items ...string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, item := range items {
		ranges = append(ranges, parseLines(ctx, r, dir+item, prefixes.Parse)...)
	}
	return ranges
}

func parseLines[T any](ctx context.Context, r *ec2Reader, path string, parse func(string) (T, error)) []T {
	var values []T
	for _, line := range r.lines(ctx, path) {
		value, err := parse(line)
		if err != nil {
			r.err = fmt.Errorf("%s: %w", path, err)
			return nil
		}
		values = append(values, value)
	}
	return values
}

// lines returns an item's lines, and none for an item that is absent.
func (r *ec2Reader) lines(ctx context.Context, path string) []string {
	if r.err != nil {
		return nil
	}
	answer, err := r.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if refusal, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && refusal.HTTPStatusCode() == http.StatusNotFound {
		return nil
	}
	var body []byte
	if err == nil {
		defer answer.Content.Close()
		body, err = io.ReadAll(answer.Content)
	}
	if err != nil {
		r.err = fmt.Errorf("%s: %w", path, err)
		return nil
	}
	return strings.Fields(string(body))
}
