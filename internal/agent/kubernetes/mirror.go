package kubernetes

import (
	"context"
	"net/url"
	"path"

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
	follower[T]{
		api: api, path: m.path, kind: path.Base(m.path), little: url.Values{"limit": {"1"}}, patience: answerLimit,
		gather: func() (add func(T), commit func()) {
			all := map[K]V{}
			add = func(object T) {
				key, value := m.read(&object)
				all[key] = value
			}
			return add, func() { feed.Update(func(model *enforce.Model) { m.replace(model, all) }) }
		},
		change: func(object T, deleted bool) {
			key, value := m.read(&object)
			if deleted {
				value = *new(V)
			}
			feed.Update(func(model *enforce.Model) { m.set(model, key, value) })
		},
		works: func() { feed.Trouble(m.path, nil) },
		fails: func(err error) { feed.Trouble(m.path, err) },
	}.run(ctx)
}
