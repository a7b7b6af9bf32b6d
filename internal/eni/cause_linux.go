package eni

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/aws/smithy-go"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A cause is why the pool cannot grow. Its text is in pods' errors and in a metric's label.
type cause string

const (
	subnetExhausted  cause = "subnet-exhausted"
	subnetFragmented cause = "subnet-fragmented"
	permissionDenied cause = "permission-denied"
	noCredentials    cause = "no-credentials"
	instanceFull     cause = "instance-full"
	eniQuota         cause = "eni-quota"
	misconfigured    cause = "misconfigured"
	linkMissing      cause = "link-missing"
	throttled        cause = "throttled"
	unavailable      cause = "ec2-unavailable"
	otherError       cause = "error"
)

func causes() []cause {
	return []cause{
		subnetExhausted, subnetFragmented, permissionDenied, noCredentials, instanceFull,
		eniQuota, misconfigured, linkMissing, throttled, unavailable, otherError,
	}
}

// passing reports whether the cause may well go by itself within seconds.
func (c cause) passing() bool { return c == throttled || c == unavailable || c == otherError }

// A fault is a failure with its cause.
type fault struct {
	cause cause
	text  string
	// code is EC2's, if it refused the call.
	code string
}

func (f *fault) Error() string { return string(f.cause) + ": " + f.text }

func faultf(c cause, format string, args ...any) *fault {
	return &fault{cause: c, text: fmt.Sprintf(format, args...)}
}

func faultOf(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	return &fault{cause: otherError, text: cluster.OneLine(err)}
}

func codeOf(err error) string {
	if err == nil {
		return ""
	}
	return faultOf(err).code
}

// explain words the failure of a call about the subject, which is an ENI, a subnet or the instance.
func explain(action, subject string, err error) *fault {
	refusal, ok := errors.AsType[smithy.APIError](err)
	if strings.Contains(err.Error(), "get credentials") { // the SDK has no type for it
		return faultf(noCredentials, "the agent has no AWS credentials: give the instance a role with the policy from `plumbline render iam`")
	} else if !ok {
		return faultf(unavailable, "EC2 did not answer %s: check the node's way to EC2's endpoint (%v)", action, innermost(err))
	}
	var f *fault
	code := refusal.ErrorCode()
	if code == "InvalidParameterValue" && strings.Contains(refusal.ErrorMessage(), "sufficient free") {
		code = "InsufficientFreeAddressesInSubnet" // as EC2 answers a request for prefixes
	}
	switch code {
	case "UnauthorizedOperation":
		// EC2's own message is mostly an encoded blob, which differs each time.
		needs := "ec2:" + action
		if strings.Contains(refusal.ErrorMessage(), "ec2:CreateTags") {
			needs = "ec2:CreateTags"
		}
		f = faultf(permissionDenied, "the agent's role may not call %s: give it the policy from `plumbline render iam`", needs)
	case "AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "RequestExpired":
		f = faultf(noCredentials, "EC2 refuses the agent's credentials (%s): renew them, and check the node's clock", code)
	case "RequestLimitExceeded", "Throttling":
		f = faultf(throttled, "EC2 throttles %s in this account: raise allocation.warm, or use prefixDelegation", action)
	case "InsufficientFreeAddressesInSubnet":
		f = exhausted(subject)
	case "InsufficientCidrBlocks":
		f = faultf(subnetFragmented, "%s has no whole prefix free: reserve a range in it for prefixes, use podSubnets, or turn prefixDelegation off", subject)
	case "NetworkInterfaceLimitExceeded":
		f = faultf(eniQuota, "the account has all the ENIs that it may have in this region: raise that quota")
	case "AttachmentLimitExceeded":
		f = faultf(instanceFull, "the instance takes no further ENI: lower the pool's enis.count to what it takes")
	case "InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound", "InvalidSubnetID.NotFound", "SecurityGroupsPerInterfaceLimitExceeded":
		f = faultf(misconfigured, "%s: %s: check the pool's allocation.securityGroups and podSubnets", code, refusal.ErrorMessage())
	case "InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable", "UnknownError":
		f = faultf(unavailable, "EC2 failed at %s (%s)", action, code)
	default:
		f = faultf(otherError, "%s for %s: %s: %s", action, subject, code, refusal.ErrorMessage())
	}
	f.code = refusal.ErrorCode()
	return f
}

func exhausted(subnet string) *fault {
	return faultf(subnetExhausted, "%s has too few free addresses: free some, or give the pool podSubnets with room", subnet)
}

// innermost leaves out the request's ID and port, with which no two failures would read alike.
func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// A chore is one kind of work. Each backs off by itself, so that one that is refused holds up no other.
type chore struct {
	// do makes at most a few calls, and reports whether there was anything to do.
	do    func() (did bool, err error)
	fault *fault
	span  time.Duration
	// notBefore is when it may be tried again.
	notBefore time.Time
}

func (c *chore) went(err error, now time.Time) {
	if err == nil {
		// Other backoffs outlast a success, for a chore of several calls may be refused at its last each time.
		if c.fault != nil && (c.fault.cause == throttled || c.fault.cause == unavailable) {
			c.span = 0
		}
		c.fault = nil
		return
	}
	c.fault = faultOf(err)
	if now.Sub(c.notBefore) > c.span+5*time.Second {
		c.span = 0
	}
	c.span = min(max(2*c.span, 500*time.Millisecond), time.Minute)
	c.notBefore = now.Add(c.span/2 + rand.N(c.span/2))
}
