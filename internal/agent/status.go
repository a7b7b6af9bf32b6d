package agent

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// A part is something that can fail while the rest goes on.
type part struct{ name, failed, recovered string }

var (
	specPart     = part{"spec", "cannot use the spec; keeping the last good state", "the spec is good again"}
	membersPart  = part{"members", "cannot learn of the nodes; keeping the last good state", "the nodes are known again"}
	nodePart     = part{"node", "cannot set the node up; keeping the last good state", "the node is set up"}
	kernelPart   = part{"kernel", "cannot repair the node; withdrawing what is no longer true", "the node is whole again"}
	policyPart   = part{"policy", "cannot put NetworkPolicy in force; new pods wait", "NetworkPolicy is in force again"}
	policiesPart = part{"policies", "cannot learn of all policies, namespaces and pods; keeping the last good state", "the policies, namespaces and pods are known again"}
	ec2Part      = part{"ec2", "cannot keep the pool of ENI addresses; trying again", "the pool of ENI addresses is kept again"}
	publishPart  = part{"publish", "cannot publish this node's capabilities; trying again", "this node's capabilities are published again"}
)

// stuckAfter exceeds all the deadlines in one pass.
const stuckAfter = 5 * time.Minute

// A status is what the agent tells its operator: in the log, and over HTTP.
type status struct {
	log      *slog.Logger
	registry *prometheus.Registry

	passes, errors           *prometheus.CounterVec
	seconds                  *prometheus.HistogramVec
	failing, claims, info    *prometheus.GaugeVec
	repairs, reloads         prometheus.Counter
	mtu, pods                prometheus.Gauge
	members, refused         prometheus.Gauge
	badPolicies, unknownPods prometheus.Gauge

	mu       sync.Mutex // guards all below
	failures map[part]string
	unready  string // why, or empty
	beat     time.Time
}

func newStatus(log *slog.Logger) *status {
	s := &status{log: log, registry: prometheus.NewRegistry(), failures: map[part]string{}, unready: "the agent is starting", beat: time.Now()}
	s.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(prometheus.WrapRegistererWithPrefix("plumbline_agent_", s.registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	s.passes = counter("passes_total", "Passes of the loop, over the whole node or its members alone.", "kind")
	s.seconds = with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "pass_seconds", Help: "The time that a pass took.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}, []string{"kind"})
	s.errors = counter("errors_total", "Failures, by the part that failed.", "part")
	s.failing = gauge("failing", "1 while the part's last attempt failed.", "part")
	s.repairs = counter("repairs_total", "Passes that found the node changed by something else, and changed it back.").WithLabelValues()
	s.reloads = counter("reloads_total", "Times that the spec was read again and applied.").WithLabelValues()
	s.claims = gauge("capability", "1 if the kernel was last seen to have the capability.", "name")
	s.info = gauge("settings_info", "The hash of the settings in force.", "hash")
	s.mtu = gauge("mtu_bytes", "The MTU that a new pod can use.").WithLabelValues()
	s.pods = gauge("pods", "Pods attached on this node.").WithLabelValues()
	s.members = gauge("members", "Other nodes whose claims are believed.").WithLabelValues()
	s.refused = gauge("members_refused", "Other nodes whose claims are refused.").WithLabelValues()
	s.badPolicies = gauge("policies_invalid", "NetworkPolicies that cannot be read, and so allow nothing.").WithLabelValues()
	s.unknownPods = gauge("pods_unknown", "Pods on this node that are closed, as their Pod is not known.").WithLabelValues()
	for _, p := range []part{policyPart, policiesPart, specPart, membersPart, nodePart, kernelPart, ec2Part, publishPart} {
		s.errors.WithLabelValues(p.name)
		s.failing.WithLabelValues(p.name)
	}
	return s
}

// outcome records how a part's attempt went. A failure that repeats is logged once.
func (s *status) outcome(p part, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, failed := s.failures[p]
	if err == nil {
		if failed {
			s.log.Info(p.recovered)
			delete(s.failures, p)
			s.failing.WithLabelValues(p.name).Set(0)
		}
		return
	}
	s.errors.WithLabelValues(p.name).Inc()
	s.failing.WithLabelValues(p.name).Set(1)
	if text := cluster.OneLine(err); text != last {
		s.failures[p] = text
		s.log.Error(p.failed, "error", text)
	}
}

// forget has the part's next failure logged even if it is the same.
func (s *status) forget(p part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, failed := s.failures[p]; failed {
		s.failures[p] = ""
	}
}

func (s *status) passed(kind string, took time.Duration) {
	s.passes.WithLabelValues(kind).Inc()
	s.seconds.WithLabelValues(kind).Observe(took.Seconds())
}

// observed records the capabilities, and why the node is not ready if it is not.
func (s *status) observed(c Capabilities, unready string) {
	for key, value := range c.Labels() {
		if value == "true" {
			s.claims.WithLabelValues(string(key)).Set(1)
		} else if value == "false" || key == PolicyKey {
			s.claims.WithLabelValues(string(key)).Set(0)
		}
	}
	s.mtu.Set(float64(c.MTU))
	s.info.Reset()
	if c.Settings != "" {
		s.info.WithLabelValues(c.Settings).Set(1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unready = unready
}

func (s *status) alive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat = time.Now()
}

func (s *status) handler() http.Handler {
	mux := http.NewServeMux()
	// Compression would hold a megabyte for the sake of a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{DisableCompression: true}))
	probe := func(path string, objection func() string) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			s.mu.Lock()
			why := objection()
			s.mu.Unlock()
			if why != "" {
				http.Error(w, why, http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	probe("/readyz", func() string { return s.unready })
	probe("/healthz", func() string {
		if since := time.Since(s.beat); since > stuckAfter {
			return "the loop has not turned for " + strconv.Itoa(int(since.Minutes())) + " minutes"
		}
		return ""
	})
	return mux
}
