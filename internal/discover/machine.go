package discover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// machineLimit bounds the few questions about the primary interface.
const machineLimit = 5 * time.Second

// A machine is what a cloud says of an instance's primary interface. It is zero if none was asked, or answered.
type machine struct {
	mac string
	// addresses has the interface's own address of each family, without the secondary ones.
	addresses    []netip.Addr
	instanceType string
	source       string
}

// askMetadata contacts only the service of a cloud that the user named. Setting
// the SDK's variable names it too, but that counts only if there is a choice of links.
func (f *finder) askMetadata(ctx context.Context, links []Link) machine {
	ctx, cancel := f.within(ctx, machineLimit)
	defer cancel()
	web := metadataClient()
	defer web.CloseIdleConnections()
	pointedAt := f.provider == "" && os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT") != "" && len(f.place.Subnets) == 0 &&
		len(keep(links, func(l Link) bool { return len(l.Addresses) > 0 })) > 1
	var m machine
	var err error
	switch {
	case f.provider == cluster.AWS || pointedAt:
		m, err = (&ec2Reader{client: ec2Client(web)}).machine(ctx)
	case f.provider == cluster.GCP:
		m, err = gceMachine(ctx, metadata.NewClient(web))
	}
	if err == nil {
		return m
	}
	if !pointedAt {
		f.Faults = append(f.Faults, fmt.Errorf("%s does not tell the primary interface: %w", m.source, err))
	}
	return machine{}
}

func (r *ec2Reader) machine(ctx context.Context) (machine, error) {
	m := machine{source: "the EC2 metadata service", mac: strings.Join(r.lines(ctx, "mac"), "")}
	if r.err == nil && m.mac == "" {
		return m, errors.New("it has no item mac")
	}
	dir := "network/interfaces/macs/" + m.mac + "/"
	for _, items := range [][]string{{"local-ipv4", dir + "local-ipv4s"}, {"ipv6", dir + "ipv6s"}} {
		for _, item := range items {
			if addrs := parseLines(ctx, r, item, netip.ParseAddr); len(addrs) > 0 {
				m.addresses = append(m.addresses, addrs[0])
				break
			}
		}
	}
	m.instanceType = strings.Join(r.lines(ctx, "instance-type"), "")
	return m, r.err
}

// region returns the instance's, or nothing.
func (r *ec2Reader) region(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, glanceLimit)
	defer cancel()
	if lines := r.lines(ctx, "placement/region"); len(lines) == 1 {
		return lines[0]
	}
	if r.err == nil {
		if answer, err := r.client.GetRegion(ctx, nil); err == nil {
			return answer.Region
		}
	}
	return ""
}

func gceMachine(ctx context.Context, client *metadata.Client) (machine, error) {
	m := machine{source: "the Compute Engine metadata service"}
	mac, err := client.GetWithContext(ctx, "instance/network-interfaces/0/mac")
	if err != nil {
		return m, err
	}
	m.mac = strings.TrimSpace(mac)
	ip, _ := client.GetWithContext(ctx, "instance/network-interfaces/0/ip") // an IPv6-only interface has none
	if a, err := netip.ParseAddr(strings.TrimSpace(ip)); err == nil {
		m.addresses = []netip.Addr{a}
	}
	return m, nil
}

// UserData returns an EC2 instance's user data, or nothing if it cannot be had.
func UserData(ctx context.Context) []byte {
	ctx, cancel := context.WithTimeout(ctx, glanceLimit)
	defer cancel()
	web := metadataClient()
	defer web.CloseIdleConnections()
	answer, err := ec2Client(web).GetUserData(ctx, &imds.GetUserDataInput{})
	if err != nil {
		return nil
	}
	defer answer.Content.Close()
	data, _ := io.ReadAll(io.LimitReader(answer.Content, 1<<20)) // a part of it is still worth a look
	return data
}
