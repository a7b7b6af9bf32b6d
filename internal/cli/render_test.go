package cli

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/document"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/randomspec"
)

var roundTrips = flag.Int("trips", 12, "how many generated specs each target must render and read back")

// without returns the spec less the keys at the paths, such as "nodes.pods".
func without(t *testing.T, spec string, paths ...string) string {
	t.Helper()
	roots, problems := document.Parse("spec", []byte(spec))
	if problems != nil {
		t.Fatal(problems)
	}
	var remove func(n *document.Node, path string)
	remove = func(n *document.Node, path string) {
		key, rest, deeper := strings.Cut(path, ".")
		for _, item := range n.Elements() {
			if f, ok := item.Field(key); ok && deeper {
				remove(f.Value, rest)
			} else {
				item.Fields = slices.DeleteFunc(item.Fields, func(f document.Field) bool { return f.Key == key })
			}
		}
	}
	for _, path := range paths {
		remove(roots[0], path)
	}
	return string(roots[0].JSON())
}

// Rendering a spec, and merging the output over the rest of the spec, gives the flows that it had.
func TestRenderedFilesReadBackAlike(t *testing.T) {
	pods := []string{"pods", "nodes.pods"}
	for name, c := range map[string]struct {
		// carries is what the output must stand in for.
		carries []string
		// suited is laid over every other spec, as few generated ones suit the target as they are.
		suited string
	}{
		"aws-node":      {pods, "pods: {dataplane: amazon-vpc}"},
		"cilium":        {pods, "pods: {dataplane: cilium}"},
		"cilium-config": {pods, "pods: {dataplane: cilium}"},
		"cni":           {pods, "pods: {dataplane: plumbline}"},
		"ip-masq-agent": {[]string{"pods.masquerade", "nodes.pods.masquerade"}, ""},
		"kops":          {pods, ""},
		"nodeadm":       {[]string{"services.cidrs", "nodes.clusterDNS"}, ""},
		"nomad":         {append(pods, "orchestrator"), "orchestrator: nomad\npods: {dataplane: nomad-bridge, link: bridge, masquerade: true}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := targets()
			i := slices.IndexFunc(all, func(target convert.Target) bool { return target.Name == name })
			if i < 0 {
				t.Fatal("there is no such target")
			}
			done := 0
			for seed := 0; done < *roundTrips && seed < 200**roundTrips; seed++ {
				spec := randomspec.Seeded(seed)
				files := filesOf(spec)
				if seed%2 == 1 {
					spec = without(t, spec, "nodes.pods")
					files = filesOf(spec, "apiVersion: plumbline/v1\n"+c.suited)
				}
				original, err := input.Load(files)
				if err != nil {
					continue
				}
				text, err := render(all[i], original, "")
				if _, refused := errors.AsType[cluster.Problems](err); refused {
					continue
				} else if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				done++
				_, want := flowsOf(t, files)
				if _, got := flowsOf(t, filesOf(without(t, spec, c.carries...), string(text))); !cmp.Equal(want, got) {
					t.Errorf("seed %d:\n%s\nrenders as\n%s\nand the flows differ: %s", seed, spec, text, cmp.Diff(want, got))
				}
			}
			if done < *roundTrips {
				t.Errorf("only %d specs could be rendered", done)
			}
		})
	}
}
