package discover

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// A Self is what the metadata service says of an instance that does not lag behind EC2's API.
type Self struct {
	ID, Type, Region string
	VPC              []netip.Prefix
	Primary          ENI
}

// ReadSelf asks the metadata service as [ReadInstance] does, but of no ENI that may come or go.
func ReadSelf(ctx context.Context) (*Self, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataLimit)
	defer cancel()
	web := metadataClient()
	defer web.CloseIdleConnections()
	r := &ec2Reader{client: ec2Client(web)}
	item := func(path string) string {
		text := strings.Join(r.lines(ctx, path), "")
		if text == "" && r.err == nil {
			r.err = errors.New(path + " is missing")
		}
		return text
	}
	mac := item("mac")
	dir := "network/interfaces/macs/" + mac + "/"
	self := &Self{
		ID: item("instance-id"), Type: item("instance-type"), Region: item("placement/region"),
		VPC: r.ranges(ctx, dir, "vpc-ipv4-cidr-blocks", "vpc-ipv6-cidr-blocks"), Primary: r.eni(ctx, mac, dir),
	}
	if r.err != nil {
		return nil, fmt.Errorf("ask the EC2 metadata service which instance this is: %w\n\t"+
			"aws-eni addresses need an EC2 instance with IMDSv2 enabled", r.err)
	}
	return self, nil
}
