package kubeapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"sync/atomic"
)

// A Client asks one API server. Each call is one attempt, bounded only by its
// context, and fails with an [*Error].
type Client struct {
	server         *url.URL
	web, anonymous *http.Client
	token          func(context.Context) (string, error)
	// plugin is the kubeconfig's command for credentials, if it has one.
	plugin string
}

// A Request is one call. Its zero Method is GET, and its zero types are JSON.
type Request struct {
	Method, Path        string
	Query               url.Values
	Accept, ContentType string
	Body                []byte
}

// Server returns the API server's URL.
func (c *Client) Server() string { return c.server.String() }

// Stream returns the body of a successful answer, to be read as it arrives and then closed.
func (c *Client) Stream(ctx context.Context, r Request) (io.ReadCloser, error) {
	r.Method = cmp.Or(r.Method, http.MethodGet)
	request, err := c.request(ctx, r)
	if err != nil {
		return nil, err
	}
	if c.token != nil {
		token, err := c.token(ctx)
		if err != nil {
			return nil, c.fail(NoCredentials, r, err.Error())
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	var dialled atomic.Bool
	request = request.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { dialled.Store(true) }}))
	answer, err := send(c.web, request)
	if c.plugin != "" && !dialled.Load() && errors.Is(err, context.DeadlineExceeded) {
		return nil, c.fail(NoCredentials, r, "the credential plugin "+c.plugin+" did not finish in time")
	} else if err != nil {
		return nil, c.unanswered(r, err)
	}
	if answer.StatusCode/100 != 2 {
		defer answer.Body.Close()
		return nil, c.refused(r, answer)
	}
	return answer.Body, nil
}

func (c *Client) request(ctx context.Context, r Request) (*http.Request, error) {
	to := c.server.JoinPath(r.Path)
	to.RawQuery = r.Query.Encode()
	request, err := http.NewRequestWithContext(ctx, r.Method, to.String(), bytes.NewReader(r.Body))
	if err != nil {
		return nil, c.fail(Rejected, r, err.Error())
	}
	request.Header.Set("Accept", cmp.Or(r.Accept, "application/json"))
	if r.Body != nil {
		request.Header.Set("Content-Type", cmp.Or(r.ContentType, "application/json"))
	}
	return request, nil
}

// send returns when the request's context ends, even while client-go waits for a credential plugin.
func send(web *http.Client, request *http.Request) (*http.Response, error) {
	type result struct {
		answer *http.Response
		err    error
	}
	ctx, done := request.Context(), make(chan result)
	go func() {
		answer, err := web.Do(request)
		select {
		case done <- result{answer, err}:
		case <-ctx.Done():
			if err == nil {
				defer answer.Body.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.answer, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Do decodes the answer into the value that into points to, unless that is nil.
func (c *Client) Do(ctx context.Context, r Request, into any) error {
	body, err := c.Stream(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	if into == nil {
		_, err = io.Copy(io.Discard, body)
	} else {
		err = json.NewDecoder(body).Decode(into)
	}
	if err != nil {
		return c.unreadable(r, err)
	}
	return nil
}

// Get reads an object or a list.
func (c *Client) Get(ctx context.Context, path string, query url.Values, into any) error {
	return c.Do(ctx, Request{Path: path, Query: query}, into)
}

// Create adds an object to the collection at path.
func (c *Client) Create(ctx context.Context, path string, object any) error {
	return c.write(ctx, Request{Method: http.MethodPost, Path: path}, object)
}

// Patch changes the object at path, by a strategic merge patch.
func (c *Client) Patch(ctx context.Context, path string, patch any) error {
	return c.write(ctx, Request{Method: http.MethodPatch, Path: path, ContentType: "application/strategic-merge-patch+json"}, patch)
}

func (c *Client) write(ctx context.Context, r Request, body any) (err error) {
	if r.Body, err = json.Marshal(body); err != nil {
		return fmt.Errorf("encode %s %s: %w", r.Method, r.Path, err)
	}
	return c.Do(ctx, r, nil)
}

// CertifiedAddresses returns the IP addresses in the server's certificate, once
// that is verified. It sends no credentials.
func (c *Client) CertifiedAddresses(ctx context.Context) ([]netip.Addr, error) {
	r := Request{Method: http.MethodGet, Path: "/version"}
	request, err := c.request(ctx, r)
	if err != nil {
		return nil, err
	}
	answer, err := send(c.anonymous, request)
	if err != nil {
		return nil, c.unanswered(r, err)
	}
	defer answer.Body.Close()
	var addrs []netip.Addr
	for _, ip := range answer.TLS.VerifiedChains[0][0].IPAddresses {
		if a, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, a.Unmap())
		}
	}
	return addrs, nil
}
