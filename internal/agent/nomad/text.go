package nomad

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/agent"
	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/report"
	"github.com/plumbline-cni/plumbline/internal/spelling"
)

// Text writes the fleet for people.
func (f *Fleet) Text(w io.Writer) {
	if len(f.Clients) == 0 {
		fmt.Fprintln(w, "Nomad has no clients.")
		return
	}
	rows := [][]string{{"CLIENT", "STATUS", "NETWORKS", "BRIDGE HAIRPIN", "READY", "HAIRPIN", "FAMILIES", "MASQUERADE", "MTU", "SETTINGS"}}
	for _, c := range f.Clients {
		says := func(key agent.Key) string { return c.Settings["meta."+metaKey(key)] }
		var masqueraded []string
		for _, family := range cluster.Families() {
			if says(agent.MasqueradeKey(family)) == "true" {
				masqueraded = append(masqueraded, string(family))
			}
		}
		row := []string{
			c.Name, c.Status, c.Settings["networks"], c.Settings["attr."+bridgeHairpinAttribute], says(agent.ReadyKey), says(agent.HairpinKey),
			says(agent.FamiliesKey), strings.Join(masqueraded, "-"), says(agent.MTUKey), says(agent.SettingsKey),
		}
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		rows = append(rows, row)
	}
	report.Table(w, rows)

	fmt.Fprintln(w)
	if len(f.Differences) == 0 {
		fmt.Fprintln(w, "The live clients don't differ.")
	} else {
		rows = [][]string{{"DIFFERENCE", "VALUE", "CLIENTS"}}
		for _, d := range f.Differences {
			setting := d.Setting
			for _, share := range d.Values {
				rows, setting = append(rows, []string{setting, cmp.Or(share.Value, "-"), spelling.Abridge(share.Clients, 8)}), ""
			}
		}
		report.Table(w, rows)
	}
	if f.Job != nil {
		for i := range f.Job.Groups {
			f.Job.Groups[i].text(w, f.Job.ID)
		}
	}
}

func (g *Group) text(w io.Writer, job string) {
	fmt.Fprintf(w, "\nGroup %q of job %q, in mode %q\n", g.Name, job, g.Mode)
	for _, need := range g.Needs {
		fmt.Fprintf(w, "needs %s: %s\n", need.Capability, need.Why)
	}
	rows := [][]string{{"CLIENT", "VERDICT", "WHY"}}
	for _, p := range g.Clients {
		rows = append(rows, []string{p.Name, string(p.Verdict), strings.Join(p.Reasons, "; ")})
	}
	report.Table(w, rows)
	switch {
	case g.Has(Breaks):
		fmt.Fprintln(w, "The scheduler may choose a client that breaks it. plumbline render nomad-constraints gives blocks that keep it off.")
	case !g.Has(Works) && !g.Has(Unknown):
		fmt.Fprintln(w, "No client can take it.")
	}
}
