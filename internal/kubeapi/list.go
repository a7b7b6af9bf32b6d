package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/url"
)

const pageSize = "250"

// List passes each item of a collection to each, holding one page at a time. It
// returns the resource version from which to [Watch].
func List[T any](ctx context.Context, c *Client, path string, query url.Values, each func(T)) (version string, err error) {
	query = with(query, url.Values{"limit": {pageSize}})
	for {
		var page struct {
			Metadata struct{ ResourceVersion, Continue string }
			Items    []T
		}
		if err := c.Get(ctx, path, query, &page); err != nil {
			return "", err
		}
		for _, item := range page.Items {
			each(item)
		}
		if page.Metadata.Continue == "" {
			return page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// Watch passes on each change after version, until the server ends the watch,
// which is no error. It returns the version from which to go on. After an error
// of the kind [Expired], list again.
func Watch[T any](ctx context.Context, c *Client, path string, query url.Values, version string, each func(object T, deleted bool)) (string, error) {
	r := Request{Path: path, Query: with(query, url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}})}
	body, err := c.Stream(ctx, r)
	if err != nil {
		return version, err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return version, nil
		} else if err != nil {
			return version, c.unreadable(r, err)
		}
		var head struct {
			status
			Metadata struct{ ResourceVersion string }
		}
		if err := json.Unmarshal(event.Object, &head); err != nil {
			return version, c.unreadable(r, err)
		}
		switch event.Type {
		case "ERROR":
			return version, c.failStatus(r, head.status)
		case "BOOKMARK":
		default:
			var object T
			if err := json.Unmarshal(event.Object, &object); err != nil {
				return version, c.unreadable(r, err)
			}
			each(object, event.Type == "DELETED")
		}
		version = head.Metadata.ResourceVersion
	}
}

func with(query, more url.Values) url.Values {
	maps.Copy(more, query)
	return more
}
