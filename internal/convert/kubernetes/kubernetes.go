// Package kubernetes renders the manifests that run the agent on every node.
// The Helm chart in deploy/helm gives the same objects, and a test holds it to that.
package kubernetes

import (
	"bytes"
	_ "embed" // for the manifests
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/kubeapi"
	"github.com/plumbline-cni/plumbline/internal/spec"
	"github.com/plumbline-cni/plumbline/internal/version"
)

var (
	//go:embed access.yaml
	access []byte
	// enforcing is further rules for the ClusterRole in access.
	//
	//go:embed enforcing.yaml
	enforcing []byte
	//go:embed policy.yaml
	policy []byte
	// daemonSet has gaps for the image and its arguments, in JSON, and for further mounts and their volumes.
	//
	//go:embed daemonset.yaml
	daemonSet string
)

const (
	specFile = "cluster.yaml"
	// configMapLimit is the most that the API server takes.
	configMapLimit = 1 << 20
)

type options struct{ image, server string }

// Targets returns the target kubernetes.
func Targets() []convert.Target {
	// A bare name would be pulled from a public registry, where it is anyone's to take.
	o := &options{image: "localhost/plumbline:" + version.String()}
	return []convert.Target{{
		Name: "kubernetes", Summary: "the agent's DaemonSet, its rights, and the spec as a ConfigMap", Render: o.render,
		Options: []convert.Option{
			{Name: "image", Usage: "the agent's `image`", Value: &o.image},
			{Name: "api-server", Usage: "the API server's own `URL`, so that agents need no Service to start", Value: &o.server},
		},
	}}
}

func (o *options) render(c *cluster.Cluster, pools []*cluster.Pool) ([]byte, error) {
	if err := checkRunnable(c, pools); err != nil {
		return nil, err
	}
	config, errConfig := configMap(c)
	agents, errAgents := o.daemonSet(pools)
	if err := errors.Join(errConfig, errAgents); err != nil {
		return nil, err
	}
	return bytes.Join([][]byte{rights(pools), policy, config, agents}, []byte("---\n")), nil
}

// rights lets the agents read every Pod only if some of them need to.
func rights(pools []*cluster.Pool) []byte {
	if !slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return p.Pods.NetworkPolicy.V && p.Pods.Dataplane.V.Profile().Ours }) {
		return access
	}
	const rules = "\nrules:\n"
	return bytes.Replace(access, []byte(rules), append([]byte(rules), enforcing...), 1)
}

func checkRunnable(c *cluster.Cluster, pools []*cluster.Pool) error {
	if len(pools) < len(c.Nodes) {
		return errors.New("one DaemonSet serves every pool\n\tleave --pool out, and label each Node with plumbline.cni/pool")
	}
	var problems cluster.Problems
	if c.Orchestrator.V != cluster.Kubernetes {
		problems.Addf(c.Orchestrator.Pos, "run the agent from the systemd unit in deploy/nomad", "the orchestrator is %s, which runs no DaemonSet", c.Orchestrator.V)
	}
	ours := slices.DeleteFunc(slices.Clone(pools), func(p *cluster.Pool) bool { return !p.Pods.Dataplane.V.Profile().Ours })
	if len(ours) == 0 {
		dataplane := pools[0].Pods.Dataplane
		problems.Addf(dataplane.Pos, "set pods.dataplane to plumbline, or render that dataplane's own settings", "the dataplane is %s, so the agent would have nothing to do", dataplane.V)
	}
	for _, pool := range ours {
		pods := &pool.Pods
		for _, r := range cluster.PolicyRefusals(c, pods) {
			problems.Addf(r.Pos, "change that, or turn networkPolicy off", "%s", r.Reason)
		}
		switch {
		case !pods.Addresses.Known() || slices.ContainsFunc(pods.CIDRs.Items, func(p cluster.Value[netip.Prefix]) bool { return p.Origin == cluster.Assumed }):
			problems.Addf(pods.CIDRs.Pos.Or(pods.Addresses.Pos), "give pods.addresses and pods.cidrs in a spec beside the files", "the agent needs the pods' addresses, which nothing gives")
		case !pods.AppliedAsIs():
			problems.Addf(pods.Tunnel.Pos, "use tunnel: vxlan", "the agent builds only vxlan tunnels, not %s", pods.Tunnel.V)
		}
	}
	return problems.Err()
}

func configMap(c *cluster.Cluster) ([]byte, error) {
	draft, err := spec.Write(c.Given, "The agents read this again when it changes.")
	if err != nil {
		return nil, err
	}
	if len(draft.YAML) > configMapLimit {
		return nil, fmt.Errorf("the spec takes %d bytes, and a ConfigMap holds %d\n\tleave out what only the checker reads, such as expect and network.peers", len(draft.YAML), configMapLimit)
	}
	var m convert.Map
	m.Set("apiVersion", "v1").Set("kind", "ConfigMap")
	m.At("metadata").Set("name", "plumbline").Set("namespace", "kube-system").At("labels").Set("app.kubernetes.io/name", "plumbline")
	m.At("data").Set(specFile, string(draft.YAML))
	return convert.YAML(&m)
}

func (o *options) daemonSet(pools []*cluster.Pool) ([]byte, error) {
	if o.image == "" || strings.ContainsFunc(o.image, func(r rune) bool { return r > unicode.MaxASCII || r <= ' ' }) {
		return nil, fmt.Errorf("--image %q is not an image's name\n\twrite one like registry.example.com/plumbline:%s", o.image, version.String())
	}
	args := []string{"agent", "/etc/plumbline/" + specFile}
	if o.server != "" {
		server, err := kubeapi.ParseServer(o.server)
		if err != nil {
			return nil, fmt.Errorf("--api-server: %w", err)
		}
		args = append(args, "--api-server="+server.String())
	}
	image, errImage := json.Marshal(o.image)
	list, errList := json.Marshal(args)
	mounts, volumes := hostMounts(pools)
	return fmt.Appendf(nil, daemonSet, image, list, mounts, volumes), errors.Join(errImage, errList)
}

// hostMounts lets the agent keep systemd-networkd off the ENIs, if any pool's pods have them.
func hostMounts(pools []*cluster.Pool) (mounts, volumes string) {
	if !slices.ContainsFunc(pools, func(p *cluster.Pool) bool { return p.Pods.Addresses.V == cluster.AWSENI }) {
		return "", ""
	}
	for i, path := range []string{"/etc/systemd/networkd.conf.d", "/etc/systemd/network", "/run/systemd/network"} {
		mounts += fmt.Sprintf("\n            - {name: networkd-%d, mountPath: %s}", i, path)
		volumes += fmt.Sprintf("\n        - name: networkd-%d\n          hostPath: {path: %s, type: DirectoryOrCreate}", i, path)
	}
	return mounts, volumes
}
