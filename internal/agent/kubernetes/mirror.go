package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path"
	"strconv"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/enforce"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
)

// A mirror keeps one kind of object, T, in the model, as values V under keys K. The zero V stands for none.
type mirror[T any, K comparable, V any] struct {
	path    string
	read    func(*T) (K, V)
	set     func(*enforce.Model, K, V)
	replace func(*enforce.Model, map[K]V)
}

// run lists once and then follows the changes. While it cannot, the model stays as it is.
func (m mirror[T, K, V]) run(ctx context.Context, api *kubeapi.Client, feed enforce.Feed) {
	var backoff agent.Backoff
	var version string
	for ctx.Err() == nil {
		var err error
		if version == "" {
			version, err = m.list(ctx, api, feed)
		} else {
			// A silent server looks like a quiet cluster, so ask for a little first.
			knock, cancel := context.WithTimeout(ctx, answerLimit)
			err = api.Get(knock, m.path, url.Values{"limit": {"1"}}, nil)
			cancel()
		}
		if err == nil {
			worked := make(chan struct{})
			timer := time.AfterFunc(settledAfter, func() { feed.Trouble(m.path, nil); close(worked) })
			if version, err = m.stream(ctx, api, feed, version); !timer.Stop() {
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
			feed.Trouble(m.path, err)
		}
		agent.Sleep(ctx, pause)
	}
}

// list may take any time, as long as pages keep coming. Half a list changes nothing.
func (m mirror[T, K, V]) list(ctx context.Context, api *kubeapi.Client, feed enforce.Feed) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := &kubeapi.Error{Kind: kubeapi.Unreachable, Server: api.Server(), Detail: fmt.Sprintf("no answer in %s", answerLimit)}
	silence := time.AfterFunc(answerLimit, func() { cancel(silent) })
	defer silence.Stop()
	all := map[K]V{}
	version, err := kubeapi.List(ctx, api, m.path, nil, func(object T) {
		silence.Reset(answerLimit)
		key, value := m.read(&object)
		all[key] = value
	})
	switch {
	case err != nil && errors.Is(context.Cause(ctx), kubeapi.Unreachable):
		return "", silent
	case err != nil:
		return "", err
	case version == "":
		return "", noVersion(api, path.Base(m.path))
	}
	feed.Update(func(model *enforce.Model) { m.replace(model, all) })
	return version, nil
}

// noVersion is for an answer that is no list. Any JSON object reads as an empty one, which would lift every policy.
func noVersion(api *kubeapi.Client, kind string) error {
	return &kubeapi.Error{Kind: kubeapi.Garbled, Server: api.Server(), Detail: "the list of " + kind + " has no resource version"}
}

func (m mirror[T, K, V]) stream(ctx context.Context, api *kubeapi.Client, feed enforce.Feed, version string) (string, error) {
	length := 5*time.Minute + rand.N(5*time.Minute)
	ctx, cancel := context.WithTimeout(ctx, length+answerLimit)
	defer cancel()
	query := url.Values{"timeoutSeconds": {strconv.Itoa(int(length.Seconds()))}}
	return kubeapi.Watch(ctx, api, m.path, query, version, func(object T, deleted bool) {
		key, value := m.read(&object)
		if deleted {
			value = *new(V)
		}
		feed.Update(func(model *enforce.Model) { m.set(model, key, value) })
	})
}
