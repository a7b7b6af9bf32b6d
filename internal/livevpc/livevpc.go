// Package livevpc reads a VPC from AWS, with calls that change nothing, and
// fills in from it what a cluster's files leave open.
package livevpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A Request says which VPC to read. With neither VPC nor EKSCluster, the files must name it.
type Request struct {
	VPC, EKSCluster string
	// Region overrules the SDK's own, which overrules that of the files' zones.
	Region string
	// Timeout bounds all calls together.
	Timeout time.Duration
}

var (
	vpcID       = regexp.MustCompile(`^vpc-[0-9a-z]+$`)
	clusterName = regexp.MustCompile(`^[0-9A-Za-z][\w-]*$`)
	// A Local Zone, such as us-west-2-lax-1a, begins with its region too.
	regionOfZone = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-\d+`)
)

// Read asks AWS for the VPC in which the cluster that the files describe stands.
func Read(ctx context.Context, r Request, files cluster.Description) (*VPC, error) {
	named, subnet, zone := files.Network.ID, cluster.Value[string]{}, ""
	for _, s := range files.Network.Subnets {
		subnet, zone = cmp.Or(subnet, s.ID), cmp.Or(zone, s.Zone.V)
	}
	id := cmp.Or(r.VPC, named.V)
	switch provider := files.Network.Provider; {
	case provider.Origin == cluster.Written && provider.V != cluster.AWS:
		return nil, cluster.Problem{Pos: provider.Pos, Message: fmt.Sprintf("the provider is %s, so AWS has nothing to tell", provider.V), Remedy: "leave --aws out"}
	case r.VPC != "" && !vpcID.MatchString(r.VPC):
		return nil, fmt.Errorf("%q is not the id of a VPC\n\twrite it like vpc-0123456789abcdef0", r.VPC)
	case id != "" && !vpcID.MatchString(id):
		return nil, cluster.Problem{Pos: named.Pos, Message: fmt.Sprintf("%q is not the id of a VPC", id), Remedy: "write it like vpc-0123456789abcdef0"}
	case r.EKSCluster != "" && !clusterName.MatchString(r.EKSCluster):
		return nil, fmt.Errorf("%q is not the name of an EKS cluster\n\tgive its name alone, not its ARN", r.EKSCluster)
	case id == "" && r.EKSCluster == "" && !subnet.IsSet():
		return nil, errors.New("--aws needs a VPC, and no file gives the id of one or of a subnet\n\tadd --vpc ID or --eks-cluster NAME")
	}

	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	a, err := connect(ctx, r, regionOfZone.FindString(zone))
	if err != nil {
		return nil, err
	}
	var s snapshot
	if r.EKSCluster != "" {
		if s.cluster, err = a.cluster(ctx, r.EKSCluster); err == nil {
			id = *s.cluster.ResourcesVpcConfig.VpcId
		}
	} else if id == "" {
		id, err = a.vpcOf(ctx, subnet)
	}
	if err != nil {
		return nil, err
	}
	if named.IsSet() && named.V != id {
		return nil, cluster.Problem{Pos: named.Pos, Message: fmt.Sprintf("the cluster stands in %s, not in %s", named.V, id), Remedy: "leave --vpc and --eks-cluster out, or mend the file"}
	}
	if err := a.fetch(ctx, id, &s); err != nil {
		return nil, err
	}
	return describe(&s), nil
}
