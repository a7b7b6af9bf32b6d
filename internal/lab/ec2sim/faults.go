package ec2sim

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// An Error is a refusal, as the SDK reports it.
type Error struct {
	Status        int
	Code, Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

func refuse(code, format string, args ...any) error {
	return &Error{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

// What a hook may answer with.
var (
	ErrThrottled    = &Error{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	ErrUnauthorized = &Error{http.StatusForbidden, "UnauthorizedOperation", "You are not authorized to perform this operation."}
	ErrInternal     = &Error{http.StatusInternalServerError, "InternalError", "An internal error has occurred"}
	// ErrHangUp closes the connection with no answer.
	ErrHangUp = &Error{Code: "HangUp"}
)

// A Call is one request to the API. Each of the SDK's retries is one.
type Call struct {
	Action string
	// Instance is the one whose role signed the request, if any.
	Instance string
	Params   url.Values
	At       time.Time
	// Err is what the caller was answered.
	Err error
}

// Mutates reports whether the action is one that changes something.
func (c Call) Mutates() bool { return !strings.HasPrefix(c.Action, "Describe") }

// A Hook may block, and may call the cloud. The caller gets the error that it returns, if any.
type Hook func(Call) error

// A Lag says how long changes take to show.
type Lag struct {
	// Metadata is how old the metadata service's view is. It always has the primary ENI.
	Metadata time.Duration
	// Describe is how old DescribeNetworkInterfaces' view is.
	Describe time.Duration
	// Creation is how long the API denies that a new ENI exists.
	Creation time.Duration
	// Detachment is how long a detached ENI stays in use, so that it cannot be deleted.
	Detachment time.Duration
}

type faults struct {
	before, after Hook
	denied        []string
	lag           Lag
	bucket        *bucket
}

// A bucket throttles as EC2 does: each action has its own tokens.
type bucket struct {
	size, refill float64
	spent        map[string]float64
	at           map[string]time.Time
}

func (b *bucket) take(action string, now time.Time) bool {
	b.spent[action], b.at[action] = max(0, b.spent[action]-now.Sub(b.at[action]).Seconds()*b.refill), now
	if b.spent[action]+1 > b.size {
		return false
	}
	b.spent[action]++
	return true
}

func (c *Cloud) set(change func(*faults)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.faults)
}

// Before sets the hook that runs ahead of each call. If it fails, the call has no effect.
func (c *Cloud) Before(h Hook) { c.set(func(f *faults) { f.before = h }) }

// After sets the hook that runs when a call has had its effect, and is not yet answered.
func (c *Cloud) After(h Hook) { c.set(func(f *faults) { f.after = h }) }

// Deny takes away the permission for these actions, and gives back all others.
func (c *Cloud) Deny(actions ...string) { c.set(func(f *faults) { f.denied = slices.Clone(actions) }) }

// SetLag takes effect at once, also for what has changed already.
func (c *Cloud) SetLag(l Lag) { c.set(func(f *faults) { f.lag = l }) }

// Throttle allows each action a burst of calls, and then so many a second. A burst of zero ends it.
func (c *Cloud) Throttle(burst int, perSecond float64) {
	c.set(func(f *faults) {
		f.bucket = nil
		if burst > 0 {
			f.bucket = &bucket{float64(burst), perSecond, map[string]float64{}, map[string]time.Time{}}
		}
	})
}

// Calls returns the calls so far, refused ones too, in the order in which they were answered.
func (c *Cloud) Calls() []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

func (f *faults) admit(call Call) error {
	if f.bucket != nil && !f.bucket.take(call.Action, time.Now()) {
		return ErrThrottled
	}
	needs := []string{call.Action}
	if call.Params.Has("TagSpecification.1.ResourceType") {
		needs = append(needs, "CreateTags") // tagging on creation takes that permission too
	}
	for _, action := range needs {
		if slices.Contains(f.denied, action) {
			return &Error{ErrUnauthorized.Status, ErrUnauthorized.Code, fmt.Sprintf("%s User: arn:aws:sts::%s:assumed-role/node/%s is not authorized to perform: ec2:%s",
				ErrUnauthorized.Message, Account, call.Instance, action)}
		}
	}
	return nil
}
