package discover

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

const (
	eksSource = "EKS DescribeCluster"
	// callLimit bounds one call, so that a lost packet costs one attempt.
	callLimit = 10 * time.Second
)

// An EKSCluster is what DescribeCluster says.
type EKSCluster struct {
	Endpoint string
	CA       []byte // PEM
	// ID is set for a local cluster on an Outpost.
	ID      string
	Outpost bool

	settings Settings
}

// An awsAccount is the node's region and credentials, as the SDK finds them.
type awsAccount struct {
	config      aws.Config
	credentials aws.Credentials
}

func (f *finder) account(ctx context.Context) (*awsAccount, error) {
	if f.aws != nil {
		return f.aws, nil
	}
	web := metadataClient()
	defer web.CloseIdleConnections()
	instance := &ec2Reader{client: ec2Client(web)}
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(f.Region), config.WithLogger(logging.Nop{}),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = instance.client }))
	if err != nil {
		return nil, fmt.Errorf("read the AWS configuration: %w", err)
	}
	credentials, err := settings.Credentials.Retrieve(ctx)
	if err != nil {
		reason := err.Error()
		if strings.Contains(reason, "process provider") { // which quotes what the process printed
			reason = "the profile's credential_process failed"
		}
		return nil, fmt.Errorf("found no AWS credentials: %s", reason)
	}
	if settings.Region == "" {
		settings.Region = instance.region(ctx)
	}
	f.aws = &awsAccount{settings, credentials}
	return f.aws, nil
}

// eksToken signs a request to STS that the API server will make. We make none.
func (f *finder) eksToken(ctx context.Context) (string, error) {
	account, err := f.account(ctx)
	if err != nil {
		return "", err
	}
	id := cmp.Or(f.ClusterID, f.ClusterName)
	if f.EKS != nil && f.EKS.Outpost {
		id = cmp.Or(f.ClusterID, f.EKS.ID, f.ClusterName)
	}
	signer := sts.NewPresignClient(sts.NewFromConfig(account.config, func(o *sts.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1") // a cluster takes a token of any region in its partition
		o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("x-k8s-aws-id", id), smithyhttp.SetHeaderValue("X-Amz-Expires", "60"))
	}))
	request, err := signer.PresignGetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", fmt.Errorf("sign an EKS token: %w", err)
	}
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(request.URL)), nil
}

func (f *finder) describe(ctx context.Context) {
	f.described = true
	// The certificate's turn comes after.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(-min(glanceLimit, f.Timeout/10)))
	defer cancel()
	described, err := f.callEKS(ctx)
	if err == nil {
		f.EKS, err = readCluster(described)
	}
	if err != nil {
		f.Faults = append(f.Faults, fmt.Errorf("%s of %q: %w", eksSource, f.ClusterName, err))
		return
	}
	if given, err := kubeapi.ParseServer(f.Endpoint); err == nil && !strings.EqualFold(strings.TrimSuffix(given.String(), "/"), f.EKS.Endpoint) {
		f.warn("the endpoint is %s, as given, but the cluster says %s (%s)", f.Endpoint, f.EKS.Endpoint, eksSource)
	}
	if f.CA != nil && !bytes.Equal(bytes.TrimSpace(f.CA), bytes.TrimSpace(f.EKS.CA)) {
		f.warn("the CA is as given, but the cluster has another (%s)", eksSource)
	}
}

func (f *finder) callEKS(ctx context.Context) (*types.Cluster, error) {
	account, err := f.account(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w\n\tgive the instance a role, or set the AWS SDK's variables", err)
	case account.config.Region == "":
		return nil, errors.New("the AWS region is unknown\n\tset AWS_REGION")
	}
	client := eks.NewFromConfig(account.config, func(o *eks.Options) { o.Retryer = aws.NopRetryer{} })
	pauses := backoff{time.Second}
	for failures := 0; ; {
		call, cancel := context.WithTimeout(ctx, callLimit)
		out, failure := client.DescribeCluster(call, &eks.DescribeClusterInput{Name: &f.ClusterName})
		cancel()
		passing := true
		switch {
		case failure != nil && err != nil && ctx.Err() != nil: // our deadline tells less than the attempt before
			return nil, err
		case failure != nil:
			failures++
			passing, err = account.explain(failure)
		case out.Cluster == nil:
			return nil, errors.New("the answer holds no cluster")
		case out.Cluster.Status == types.ClusterStatusCreating || out.Cluster.Status == types.ClusterStatusPending:
			err = errors.New("the cluster is still being created\n\twait for it with a longer --timeout")
		default:
			return out.Cluster, nil
		}
		if !passing || failure != nil && failures == f.Attempts || !pauses.pause(ctx, 0) {
			return nil, err
		}
	}
}

// explain words a failed call, and tells whether another may succeed.
func (a *awsAccount) explain(err error) (passing bool, _ error) {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return false, fmt.Errorf("its certificate does not verify: %w\n\tcheck the endpoint, the proxy and AWS_CA_BUNDLE", unverified.Err)
	}
	if unsent, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok || errors.Is(err, context.DeadlineExceeded) {
		reason := "no answer in time"
		if ok {
			reason = unsent.Err.Error()
		}
		return true, fmt.Errorf("EKS is unreachable: %s\n\ta private subnet needs a NAT gateway or an endpoint for eks", reason)
	}
	answer, answered := errors.AsType[*smithyhttp.ResponseError](err)
	refusal, refused := errors.AsType[smithy.APIError](err)
	if !answered {
		return false, err
	}
	detail := "the answer is not EKS's"
	if refused {
		detail = refusal.ErrorCode() + ": " + refusal.ErrorMessage()
	}
	// A complaint about a signature quotes the request.
	if token := a.credentials.SessionToken; token != "" {
		detail = strings.ReplaceAll(detail, token, "[token]")
	}
	throttling := retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
	switch status := answer.HTTPStatusCode(); {
	case throttling || status == http.StatusTooManyRequests:
		return true, fmt.Errorf("AWS is throttling the call (%s)\n\tgive the endpoint, the CA and the service range, so that no call is needed", detail)
	case status == http.StatusForbidden || status == http.StatusUnauthorized:
		return false, fmt.Errorf("AWS denies the call (%d, %s)\n\tallow the node's role eks:DescribeCluster", status, detail)
	case status == http.StatusNotFound:
		return false, fmt.Errorf("%s has no such cluster (%s)\n\tcheck its name, and the region", a.config.Region, detail)
	default:
		return status >= http.StatusInternalServerError, fmt.Errorf("the call failed (%d, %s)", status, detail)
	}
}

func readCluster(c *types.Cluster) (*EKSCluster, error) {
	out := &EKSCluster{Endpoint: aws.ToString(c.Endpoint), ID: aws.ToString(c.Id), Outpost: c.OutpostConfig != nil && len(c.OutpostConfig.OutpostArns) > 0}
	if out.Endpoint == "" || c.CertificateAuthority == nil {
		return nil, fmt.Errorf("the cluster has no endpoint or no CA, and its status is %q", c.Status)
	}
	if _, err := kubeapi.ParseServer(out.Endpoint); err != nil {
		return nil, err
	}
	var err error
	if out.CA, err = DecodeCA(aws.ToString(c.CertificateAuthority.Data), "its CA"); err != nil {
		return nil, err
	}
	network := cmp.Or(c.KubernetesNetworkConfig, &types.KubernetesNetworkConfigResponse{})
	var ranges []netip.Prefix
	for _, text := range keep([]string{aws.ToString(network.ServiceIpv4Cidr), aws.ToString(network.ServiceIpv6Cidr)}, func(s string) bool { return s != "" }) {
		p, err := prefixes.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("its service range: %w", err)
		}
		ranges = append(ranges, p)
	}
	var family cluster.Family
	if family.UnmarshalText([]byte(network.IpFamily)) != nil {
		if len(ranges) != 1 {
			return out, nil
		}
		family = cluster.FamilyOf(ranges[0].Addr())
	}
	out.settings.IPFamily = Found[cluster.Family]{family, eksSource}
	if ranges = family.Ranges(ranges); len(ranges) > 0 {
		out.settings.ServiceCIDRs = Found[[]netip.Prefix]{ranges, eksSource}
	}
	return out, nil
}
