package agent

import (
	"context"
	"math/rand/v2"
	"time"
)

// publishLimit bounds one attempt to publish.
const publishLimit = 15 * time.Second

// A Backoff spaces out retries, so that a fleet does not fall on a recovering server at once. Its zero value is ready.
type Backoff struct{ span time.Duration }

// Next returns the time to wait after another failure: from a quarter of a second, up to ten seconds.
func (b *Backoff) Next() time.Duration {
	b.span = min(max(2*b.span, 500*time.Millisecond), 10*time.Second)
	return b.span/2 + rand.N(b.span/2)
}

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A mailbox holds the latest report that has not been taken. Only one goroutine may post.
type mailbox chan Report

func (m mailbox) post(r Report) {
	select {
	case <-m:
	default:
	}
	m <- r
}

// publish hands each report to the orchestrator, until that succeeds or a newer one comes.
func publish(ctx context.Context, to Orchestrator, reports mailbox, s *status) {
	var report Report
	var backoff Backoff
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case report = <-reports:
		case <-retry:
		}
		attempt, cancel := context.WithTimeout(ctx, publishLimit)
		err := to.Publish(attempt, report)
		cancel()
		if ctx.Err() != nil {
			return
		}
		s.outcome(publishPart, err)
		if err == nil {
			backoff, retry = Backoff{}, nil
		} else {
			retry = time.After(backoff.Next())
		}
	}
}
