package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

// settledAfter is how long a watch must last to count as working.
const settledAfter = time.Second

// A follower lists one kind of object and then follows its changes, through every outage.
type follower[T any] struct {
	api        *kubeapi.Client
	path, kind string
	// query selects the objects, and little asks for few enough to learn only that the server answers.
	query, little url.Values
	// patience is how long the server may keep silent when asked.
	patience time.Duration

	// gather starts a list. Each object goes to add, and commit is called only if the list is whole.
	gather func() (add func(T), commit func())
	change func(object T, deleted bool)
	// works and fails tell how the following goes.
	works func()
	fails func(error)
}

func (f follower[T]) run(ctx context.Context) {
	var backoff agent.Backoff
	var version string
	for ctx.Err() == nil {
		var err error
		if version == "" {
			version, err = f.list(ctx)
		} else {
			err = f.knock(ctx)
		}
		if err == nil {
			worked := make(chan struct{})
			timer := time.AfterFunc(settledAfter, func() { f.works(); close(worked) })
			if version, err = f.stream(ctx, version); !timer.Stop() {
				<-worked
				backoff = agent.Backoff{}
			}
		}
		pause := backoff.Next()
		if failure, ok := errors.AsType[*kubeapi.Error](err); ok {
			pause += min(failure.RetryAfter, time.Minute)
		}
		if errors.Is(err, kubeapi.Expired) {
			version = ""
		} else if err != nil && ctx.Err() == nil {
			f.fails(err)
		}
		agent.Sleep(ctx, pause)
	}
}

// list may take any time, as long as pages keep coming.
func (f follower[T]) list(ctx context.Context) (version string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := &kubeapi.Error{Kind: kubeapi.Unreachable, Server: f.api.Server(), Detail: fmt.Sprintf("no answer in %s", f.patience)}
	silence := time.AfterFunc(f.patience, func() { cancel(silent) })
	defer silence.Stop()
	add, commit := f.gather()
	version, err = kubeapi.List(ctx, f.api, f.path, f.query, func(object T) {
		silence.Reset(f.patience)
		add(object)
	})
	switch {
	case err != nil && errors.Is(context.Cause(ctx), kubeapi.Unreachable):
		return "", silent
	case err != nil:
		return "", err
	case version == "":
		return "", noVersion(f.api, f.kind)
	}
	commit()
	return version, nil
}

// noVersion is for an answer that is no list. Any JSON object reads as an empty one, which would
// remove every route or lift every policy.
func noVersion(api *kubeapi.Client, kind string) error {
	return &kubeapi.Error{Kind: kubeapi.Garbled, Server: api.Server(), Detail: "the list of " + kind + " has no resource version"}
}

// knock comes before a watch is taken up again, since a silent server looks like a quiet cluster.
func (f follower[T]) knock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	return f.api.Get(ctx, f.path, f.little, nil)
}

// stream follows one watch to its end.
func (f follower[T]) stream(ctx context.Context, version string) (next string, err error) {
	length := 5*time.Minute + rand.N(5*time.Minute)
	ctx, cancel := context.WithTimeout(ctx, length+f.patience)
	defer cancel()
	query := url.Values{"timeoutSeconds": {strconv.Itoa(int(length.Seconds()))}}
	maps.Copy(query, f.query)
	return kubeapi.Watch(ctx, f.api, f.path, query, version, f.change)
}
