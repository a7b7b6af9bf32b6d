package livevpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/plumbline-cni/plumbline/internal/ec2client"
)

const (
	// attemptLimit bounds one attempt, so that a lost packet does not cost the whole deadline.
	attemptLimit = 20 * time.Second
	// attempts is for faults other than throttling, which is waited out until the deadline.
	attempts = 3
	// pageSize is the most that every call takes.
	pageSize = int32(100)
)

// An account is a region, and credentials that have been found.
type account struct {
	config      aws.Config
	token       string
	timeout     time.Duration
	filesRegion string
}

func connect(ctx context.Context, r Request, filesRegion string) (*account, error) {
	settings, err := ec2client.Settings(ctx, config.WithRegion(r.Region), config.WithDefaultRegion(filesRegion))
	if err != nil {
		return nil, err
	}
	credentials, err := settings.Credentials.Retrieve(ctx)
	if err != nil {
		reason := err.Error()
		switch {
		case strings.Contains(reason, "process provider"): // which quotes what the process printed
			reason = "the profile's credential_process failed"
		case strings.Contains(reason, "no EC2 IMDS role found"): // the last place in which the SDK looks
			reason = "none are in the environment or the profile, and there is no instance role"
		}
		return nil, fmt.Errorf("found no AWS credentials: %s\n\tsign in as for the aws command, and set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", reason)
	}
	// The SDK's own retries would end in "deadline exceeded", and lose the cause.
	settings.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	return &account{settings, credentials.SessionToken, r.Timeout, filesRegion}, nil
}

// errNotFound is AWS's word that what a call names does not exist.
var errNotFound = errors.New("not found")

// missing says that the account lacks a thing.
func (a *account) missing(what string) error {
	remedy := "check the name, the account (AWS_PROFILE) and the region (--region)"
	if a.filesRegion != "" && a.filesRegion != a.config.Region {
		remedy = "the files' zones are in " + a.filesRegion + ": add --region " + a.filesRegion
	}
	return fmt.Errorf("this account has no %s in %s\n\t%s", what, a.config.Region, remedy)
}

// call makes a call until it is answered. action is its name in IAM.
func (a *account) call(ctx context.Context, action string, do func(context.Context) error) error {
	var last error
	for pause, failures := 200*time.Millisecond, 0; ; pause = min(2*pause, 5*time.Second) {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		err := do(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil: // our deadline tells less than the attempt before
			return a.explain(action, cmp.Or(last, err))
		case throttled(err):
		case passing(err) && failures+1 < attempts:
			failures++
		default:
			return a.explain(action, err)
		}
		last = err
		select {
		case <-ctx.Done():
			return a.explain(action, last)
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func status(err error) int {
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return answer.HTTPStatusCode()
	}
	return 0
}

func throttled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() || status(err) == http.StatusTooManyRequests
}

func passing(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}

func (a *account) explain(action string, err error) error {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s: the certificate does not verify: %w\n\tcheck the endpoint, the proxy and AWS_CA_BUNDLE", action, unverified.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s: AWS did not answer in time\n\tcheck the network and the proxy, or allow more than %s with --timeout", action, a.timeout)
	}
	if unsent, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return fmt.Errorf("%s: AWS is unreachable: %w\n\tcheck the region (%s), the network and the proxy", action, unsent.Err, a.config.Region)
	}
	refusal, refused := errors.AsType[smithy.APIError](err)
	if (!refused || refusal.ErrorCode() == "UnknownError") && status(err) != 0 && !throttled(err) { // the SDK's word for a body without a code
		return fmt.Errorf("%s: the answer (%d) is not AWS's\n\tcheck the endpoint and the proxy", action, status(err))
	} else if !refused {
		return fmt.Errorf("%s: %w", action, err)
	}
	code := refusal.ErrorCode()
	message, _, _ := strings.Cut(refusal.ErrorMessage(), " Encoded authorization failure message")
	if a.token != "" { // a complaint about a signature quotes the request
		message = strings.ReplaceAll(message, a.token, "[token]")
	}
	detail := code + ": " + message
	switch {
	case throttled(err):
		return fmt.Errorf("%s: AWS is throttling the call (%s)\n\ttry later, or allow more than %s with --timeout", action, detail, a.timeout)
	case code == "UnauthorizedOperation" || strings.HasPrefix(code, "AccessDenied"):
		return fmt.Errorf("AWS denies %s (%s)\n\tallow these credentials %[1]s, which only reads", action, detail)
	case status(err) == http.StatusUnauthorized || status(err) == http.StatusForbidden || slices.Contains([]string{"AuthFailure", "RequestExpired", "ExpiredToken"}, code):
		return fmt.Errorf("%s: AWS does not accept the credentials (%s)\n\tsign in again, and check the clock and that the account may use %s", action, detail, a.config.Region)
	case strings.HasSuffix(code, ".NotFound") || code == "InvalidVpcID.Malformed" || code == "ResourceNotFoundException":
		return fmt.Errorf("%s: %w (%s)", action, errNotFound, detail)
	}
	return fmt.Errorf("%s failed (%d, %s)", action, status(err), detail)
}

// A lister pages through calls. After one has failed, it makes no more.
type lister struct {
	*account
	err error
}

// list gathers all pages. A page may be empty and still have a successor.
func list[T any](ctx context.Context, l *lister, action string, page func(ctx context.Context, token *string) ([]T, *string, error)) []T {
	var all []T
	var token *string
	for seen := map[string]bool{}; l.err == nil; seen[aws.ToString(token)] = true {
		l.err = l.call(ctx, action, func(ctx context.Context) error {
			items, next, err := page(ctx, token)
			if err == nil {
				all, token = append(all, items...), next
			}
			return err
		})
		if l.err != nil || aws.ToString(token) == "" {
			break
		}
		if seen[*token] {
			l.err = fmt.Errorf("%s: the pages go round in a circle\n\tcheck the endpoint and the proxy", action)
		}
	}
	return all
}
