package kubeapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A Kind is a way in which a call fails. Test for one with [errors.Is].
type Kind int

// The kinds of failure.
const (
	Unreachable   Kind = iota + 1 // no connection, or no answer in time
	Untrusted                     // the server's certificate does not verify
	NoCredentials                 // there were none to send
	Unauthorized                  // 401
	Forbidden                     // 403
	NotFound                      // 404
	Conflict                      // 409
	Expired                       // 410
	Throttled                     // 429
	Failing                       // 5xx
	Rejected                      // any other status
	Garbled                       // the answer is not the API's
)

var kinds = map[Kind]struct{ what, remedy string }{
	Unreachable:   {"is unreachable", "check its address, and the routes, firewalls and proxy on the way"},
	Untrusted:     {"has a certificate that does not verify", "give this cluster's own CA, and an address that its certificate names"},
	NoCredentials: {"was not asked, for want of credentials", "check the kubeconfig's user, or the node's cloud role"},
	Unauthorized:  {"does not accept the credentials (401 Unauthorized)", "check that they are this cluster's and have not expired; on EKS, that the node's role has an access entry"},
	Forbidden:     {"denies the request (403 Forbidden)", "grant this identity the right, or use another"},
	NotFound:      {"has no such object (404 Not Found)", ""},
	Conflict:      {"reports a conflict (409 Conflict)", ""},
	Expired:       {"no longer has that version (410 Gone)", ""},
	Throttled:     {"is throttling requests (429 Too Many Requests)", "try again later"},
	Failing:       {"is failing", "try again later"},
	Rejected:      {"rejects the request", ""},
	Garbled:       {"sent an answer that is not the Kubernetes API's", "check its address"},
}

func (k Kind) Error() string { return "the API server " + kinds[k].what }

// Passing reports whether the same call may succeed a moment later.
func (k Kind) Passing() bool { return k == Unreachable || k == Throttled || k == Failing }

// An Error is a failed call.
type Error struct {
	Kind Kind
	// Status is the HTTP status, or zero.
	Status int
	// RetryAfter is how long the server asked us to wait, or zero.
	RetryAfter           time.Duration
	Server, Path, Detail string
}

func (e *Error) Error() string {
	text := fmt.Sprintf("the API server %s %s: %s", e.Server, kinds[e.Kind].what, cmp.Or(e.Detail, e.Path))
	if remedy := kinds[e.Kind].remedy; remedy != "" {
		text += "\n\t" + remedy
	}
	return text
}

func (e *Error) Unwrap() error { return e.Kind }

func (c *Client) fail(kind Kind, r Request, detail string) *Error {
	return &Error{Kind: kind, Server: c.Server(), Path: r.Path, Detail: detail}
}

// unanswered sorts out the failures that come before any status.
func (c *Client) unanswered(r Request, err error) *Error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return c.fail(Untrusted, r, unverified.Err.Error())
	}
	// client-go gives a credential plugin's errors no type.
	text, isPlugin := strings.CutPrefix(err.Error(), "getting credentials: ")
	switch {
	case isPlugin && strings.HasPrefix(text, "decoding stdout"): // the rest quotes it
		return c.fail(NoCredentials, r, "the credential plugin printed no ExecCredential")
	case isPlugin:
		text, _, _ = strings.Cut(text, "\n")
		return c.fail(NoCredentials, r, text)
	case strings.Contains(text, "invalid header field value"):
		return c.fail(NoCredentials, r, "the token holds a line break or a control character")
	case strings.Contains(text, "remote error: tls:") && strings.Contains(text, "certificate"):
		return c.fail(Unauthorized, r, text)
	case errors.Is(err, context.DeadlineExceeded):
		text = "no answer in time"
	}
	return c.fail(Unreachable, r, text)
}

// unreadable sorts out the failures that come after a good status.
func (c *Client) unreadable(r Request, err error) *Error {
	_, syntax := errors.AsType[*json.SyntaxError](err)
	_, shape := errors.AsType[*json.UnmarshalTypeError](err)
	if syntax || shape || errors.Is(err, io.EOF) {
		return c.fail(Garbled, r, r.Path+": "+err.Error())
	}
	return c.unanswered(r, err)
}

// A status is the API's account of a failure.
type status struct {
	Code    int
	Message string
}

func (c *Client) refused(r Request, answer *http.Response) *Error {
	var s status
	_ = json.NewDecoder(io.LimitReader(answer.Body, 64<<10)).Decode(&s) // a proxy's page has nothing to add to its code
	s.Code = answer.StatusCode
	if _, secret, _ := strings.Cut(answer.Request.Header.Get("Authorization"), " "); secret != "" {
		s.Message = strings.ReplaceAll(s.Message, secret, "[token]")
	}
	e := c.failStatus(r, s)
	if seconds, err := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	return e
}

func (c *Client) failStatus(r Request, s status) *Error {
	kind, known := map[int]Kind{
		http.StatusUnauthorized: Unauthorized, http.StatusForbidden: Forbidden, http.StatusNotFound: NotFound,
		http.StatusConflict: Conflict, http.StatusGone: Expired, http.StatusTooManyRequests: Throttled,
	}[s.Code]
	detail := cmp.Or(s.Message, r.Path)
	if !known {
		if kind = Rejected; s.Code >= http.StatusInternalServerError {
			kind = Failing
		}
		detail = fmt.Sprintf("status %d: %s", s.Code, detail)
	}
	e := c.fail(kind, r, detail)
	e.Status = s.Code
	return e
}
