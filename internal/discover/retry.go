package discover

import (
	"context"
	"math/rand/v2"
	"time"
)

const longestPause = 15 * time.Second

// A backoff spaces attempts out. Each pause is from once to twice its base,
// which doubles, so that nodes that booted together do not ask together.
type backoff struct{ base time.Duration }

// pause waits for at least the given time. It returns false, and at once, if ctx would end first.
func (b *backoff) pause(ctx context.Context, least time.Duration) bool {
	wait := max(least, b.base) + rand.N(b.base)
	b.base = min(2*b.base, longestPause)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= wait {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}
