package sandbox

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// A Metadata is a mock of both clouds' metadata services, on loopback.
type Metadata struct {
	address  string
	requests atomic.Int64
	items    map[string]string
}

// NewMetadata serves items until the test ends, in the namespace of the calling thread.
// Their keys are paths below EC2's /latest/meta-data/ or Compute Engine's /computeMetadata/v1/, or user-data.
func NewMetadata(tb testing.TB, items map[string]string) *Metadata {
	tb.Helper()
	m := &Metadata{items: items}
	server := httptest.NewServer(http.HandlerFunc(m.serve))
	tb.Cleanup(server.Close)
	m.address = server.Listener.Addr().String()
	return m
}

// Metadata is [NewMetadata] in the host.
func (h *Host) Metadata(items map[string]string) (m *Metadata) {
	h.tb.Helper()
	h.Must(func() error {
		m = NewMetadata(h.tb, items)
		return nil
	})
	return m
}

// Env points both clouds' SDKs at the mock.
func (m *Metadata) Env() []string {
	return []string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + m.address,
		"AWS_EC2_METADATA_DISABLED=false",
		"GCE_METADATA_HOST=" + m.address,
	}
}

// Requests counts the requests so far.
func (m *Metadata) Requests() int { return int(m.requests.Load()) }

func (m *Metadata) serve(w http.ResponseWriter, r *http.Request) {
	const token, lifetime = "mock-token", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	m.requests.Add(1)
	if r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" {
		w.Header().Set(lifetime, r.Header.Get(lifetime))
		_, _ = io.WriteString(w, token)
		return
	}
	path, ec2 := strings.CutPrefix(r.URL.Path, "/latest/")
	path = strings.TrimPrefix(path, "meta-data/")
	item, found := m.items[strings.TrimPrefix(path, "/computeMetadata/v1/")]
	switch {
	case ec2 && r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		w.WriteHeader(http.StatusUnauthorized)
	case !ec2 && r.Header.Get("Metadata-Flavor") != "Google":
		w.WriteHeader(http.StatusForbidden)
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, item)
	}
}
