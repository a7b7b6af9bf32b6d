package field

import (
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// OrDefault returns v if it is set, and else the tool's own default, at pos.
func OrDefault[T any](v cluster.Value[T], def T, pos cluster.Pos) cluster.Value[T] {
	if v.IsSet() {
		return v
	}
	return cluster.DefaultAt(def, pos)
}

// Following returns v as a consequence of another value, with that one's source.
func Following[T any](cause cluster.Source, v T) cluster.Value[T] {
	return cluster.Value[T]{V: v, Source: cause}
}

// Unknown is a value that what stands at pos does not tell.
func Unknown[T any](pos cluster.Pos) cluster.Value[T] {
	return cluster.Value[T]{Source: cluster.UnknownAt(pos)}
}

// ListOf lists the values that are set. With none, the list is unset.
func ListOf[T any](values ...cluster.Value[T]) cluster.List[T] {
	var list cluster.List[T]
	for _, v := range values {
		if v.IsSet() {
			Add(&list, v)
		}
	}
	return list
}

// Add appends v. A list that was unset takes its place.
func Add[T any](list *cluster.List[T], v cluster.Value[T]) {
	if !list.IsSet() {
		list.Source = v.Source
	}
	list.Items = append(list.Items, v)
}

// AddNew is for short lists. It passes over a value that is unset or there already.
func AddNew[T comparable](list *cluster.List[T], v cluster.Value[T]) {
	if v.IsSet() && !slices.Contains(list.Values(), v.V) {
		Add(list, v)
	}
}
