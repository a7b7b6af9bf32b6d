package kubernetes

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
)

func TestOnlyWhatDiffersIsWritten(t *testing.T) {
	report := agent.Report{Capabilities: agent.Capabilities{Ready: true, MTU: 1450, Settings: "abc", Families: []cluster.Family{cluster.IPv4}}}
	report.Self.Addresses = []netip.Addr{netip.MustParseAddr("10.0.0.10")}
	var n node
	first, err := json.Marshal(patchFor(&n, report, time.Now()))
	if err == nil {
		err = json.Unmarshal(first, &n)
	}
	if err != nil {
		t.Fatal(err)
	}
	n.Metadata.Labels[PoolLabel] = "web"
	if again := patchFor(&n, report, time.Now()); again != nil {
		t.Errorf("after %s it would write %+v", first, again)
	}

	report.Ready, report.Settings = false, ""
	const want = `{"metadata":{"labels":{"plumbline.cni/ready":"false","plumbline.cni/settings":null}},"status":{}}`
	if got, err := json.Marshal(patchFor(&n, report, time.Now())); string(got) != want {
		t.Errorf("a withdrawal is %s, %v", got, err)
	}
}
