//go:build linux

// Package bench times the plugin beside the reference plugins. Run it with
// "make bench"; docs/performance.md explains the method.
package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

var (
	podCount  = flag.Int("pods", 110, "pods to add to each node, and then delete")
	flowCount = flag.Int("flows", 20000, "conntrack entries in the second round")
	crowdSize = flag.Int("crowd", 1000, "pods on the crowded node")
)

// The targets.
const (
	addSpeedup    = 20
	delSpeedup    = 8
	dropInSpeedup = 6
	crowdFactor   = 1.5
	memoryMB      = 15
)

const (
	fewPods      = 10
	batch        = 10
	crowdBatches = 6
)

func TestMain(m *testing.M) {
	os.Exit(sandbox.Run(m.Run, sandbox.OurCommand, sandbox.OurPlugin, sandbox.ReferencePlugins))
}

// BenchmarkSpeed prints its figures as Markdown. It is meant to run once, with -benchtime 1x.
func BenchmarkSpeed(b *testing.B) {
	if _, err := exec.LookPath("iptables"); err != nil {
		b.Fatal("the reference plugins need iptables: install it and run this again")
	}
	if *podCount < 1 || *flowCount < 0 || *crowdSize < fewPods || max(*podCount, *crowdSize) > mostPods {
		b.Fatalf("-pods must be from 1 and -crowd from %d, both up to %d, and -flows cannot be negative", fewPods, mostPods)
	}
	var r report
	r.race(b, 0)
	r.race(b, *flowCount)
	r.crowd(b, "ADD", podRange)
	r.crowd(b, "Dual-stack ADD", podRange, podRange6)
	fmt.Printf("\n%s\n%s\n", r.markdown(), conditions(b))
}

// race fills a node of each kind with pods and empties it again, the three taking turns.
func (r *report) race(b *testing.B, flows int) {
	fmt.Fprintf(os.Stderr, "%d pods on each node, %d conntrack entries\n", *podCount, flows)
	ours, dropIn, reference := newPlumblineNode(b, podRange), newDropInNode(b), newReferenceNode(b)
	t := turns{nodes: []*node{ours, dropIn, reference}, length: 1, flows: flows}
	table := "empty conntrack table"
	if flows > 0 {
		t.length, table = batch, grouped(flows)+" conntrack entries"
	}
	add := t.take(*podCount, (*node).add)
	ours.verify()
	dropIn.verify()
	reference.verify()
	t.handFlowsTo(ours)
	r.peakKB = max(r.peakKB, ours.peakMemoryKB())
	del := t.take(*podCount, (*node).del)
	t.handFlowsTo(nil)
	r.races = append(r.races,
		race{"ADD, " + table, median(add[ours]), median(add[reference]), addSpeedup},
		race{"DEL, " + table, median(del[ours]), median(del[reference]), delSpeedup},
		race{"Drop-in ADD, " + table, median(add[dropIn]), median(add[reference]), dropInSpeedup},
		race{"Drop-in DEL, " + table, median(del[dropIn]), median(del[reference]), 0})
}

// crowd times ADD on a node with few pods and on a node with many.
func (r *report) crowd(b *testing.B, name string, cidrs ...string) {
	fmt.Fprintf(os.Stderr, "one node with %d pods, one with %d\n", fewPods, *crowdSize)
	quiet, crowded := newPlumblineNode(b, cidrs...), newPlumblineNode(b, cidrs...)
	quiet.fill(fewPods)
	// A cost that the whole kernel shares would slow both nodes alike, and show only against this.
	alone := median(addAndRemove(quiet)[quiet])
	crowded.fill(*crowdSize)
	add := addAndRemove(quiet, crowded)
	r.crowds = append(r.crowds, crowd{name, alone, median(add[quiet]), median(add[crowded])})
	r.peakKB = max(r.peakKB, crowded.peakMemoryKB())
}

// addAndRemove times ADD in batches, after each of which the nodes are as full as before.
func addAndRemove(nodes ...*node) samples {
	t, all := turns{nodes: nodes, length: 1}, samples{}
	for range crowdBatches {
		time.Sleep(settling)
		for n, times := range t.take(batch, (*node).add) {
			all[n] = append(all[n], times...)
		}
		t.take(batch, (*node).del)
	}
	return all
}
