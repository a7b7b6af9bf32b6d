package eni

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics outlive an allocator, which a change of the spec may stop and start.
type Metrics struct {
	calls                     *prometheus.CounterVec
	addresses, enis, shortage *prometheus.GaugeVec
}

// NewMetrics registers them.
func NewMetrics(r prometheus.Registerer) *Metrics {
	with := promauto.With(r)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		calls:     with.NewCounterVec(prometheus.CounterOpts{Name: "ec2_calls_total", Help: "Calls to EC2, by ok or the cause of failure."}, []string{"action", "result"}),
		addresses: gauge("pool_addresses", "The pool's addresses that are used, cooling or free.", "family", "state"),
		enis:      gauge("enis", "Attached ENIs, by what the agent may do with them.", "role"),
		shortage:  gauge("pool_shortage", "1 while the cause keeps the pool from growing.", "cause"),
	}
}

func (m *Metrics) count(action, result string) { m.calls.WithLabelValues(action, result).Inc() }

func (m *Metrics) reset() {
	m.addresses.Reset()
	m.enis.Reset()
	m.shortage.Reset()
}

func (a *Allocator) measure(shortage *fault) {
	for _, c := range causes() {
		var value float64
		if shortage != nil && shortage.cause == c {
			value = 1
		}
		a.Metrics.shortage.WithLabelValues(string(c)).Set(value)
	}
	if a.ledger == nil {
		return
	}
	for _, f := range a.families() {
		s := a.stock(f)
		for name, value := range map[string]int{"used": s.used, "cooling": s.cooling, "free": s.free} {
			a.Metrics.addresses.WithLabelValues(string(f), name).Set(float64(value))
		}
	}
	counts := map[role]int{primary: 0, created: 0, borrowed: 0, foreign: 0}
	for _, n := range a.ledger.ENIs {
		if n.Attachment != "" {
			counts[a.roleOf(n)]++
		}
	}
	for r, count := range counts {
		a.Metrics.enis.WithLabelValues(string(r)).Set(float64(count))
	}
}
