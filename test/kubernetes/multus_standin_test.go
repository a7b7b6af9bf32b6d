//go:build e2e && linux

package kubernetes_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

// playMultus stands in for Multus's thin plugin, when containerd runs this program under that name.
func playMultus() {
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add: func(args *skel.CmdArgs) error {
			m, err := multusFor(args)
			if err != nil {
				return err
			}
			results, err := m.Add(context.Background())
			if err != nil {
				return err
			}
			asked, err := new(version.ConfigDecoder).Decode(args.StdinData)
			if err != nil {
				return err
			}
			return types.PrintResult(results[0], asked)
		},
		Del: func(args *skel.CmdArgs) error {
			m, err := multusFor(args)
			if m == nil {
				return err
			}
			return m.Del(context.Background()) // of a pod that is gone, only the cluster network is known
		},
	}, version.All, "")
}

func definitionsOf(namespace string) string {
	return "/apis/k8s.cni.cncf.io/v1/namespaces/" + namespace + "/network-attachment-definitions"
}

// multusFor finds the pod's networks: the cluster's in a file, and the others on the API server.
func multusFor(args *skel.CmdArgs) (*sandbox.Multus, error) {
	var conf struct{ Kubeconfig, ClusterNetwork string }
	if err := json.Unmarshal(args.StdinData, &conf); err != nil {
		return nil, err
	}
	first, err := libcni.NetworkConfFromFile(conf.ClusterNetwork)
	if err != nil {
		return nil, err
	}
	m := &sandbox.Multus{
		CNI:       libcni.NewCNIConfigWithCacheDir(filepath.SplitList(args.Path), "/var/lib/cni/multus", nil),
		Pod:       libcni.RuntimeConf{ContainerID: args.ContainerID, NetNS: args.Netns, IfName: args.IfName},
		Delegates: []sandbox.Delegate{{List: first}},
	}
	named := map[string]string{}
	for pair := range strings.SplitSeq(args.Args, ";") {
		key, value, _ := strings.Cut(pair, "=")
		named[key], m.Pod.Args = value, append(m.Pod.Args, [2]string{key, value})
	}
	api, err := dial(conf.Kubeconfig)
	if err != nil {
		return m, err
	}
	var pod nodeState
	if err := api.get("/api/v1/namespaces/"+named["K8S_POD_NAMESPACE"]+"/pods/"+named["K8S_POD_NAME"], &pod); err != nil {
		return m, err
	}
	var further []sandbox.Delegate
	if err := json.Unmarshal([]byte(cmp.Or(pod.Metadata.Annotations["k8s.v1.cni.cncf.io/networks"], "[]")), &further); err != nil {
		return m, err
	}
	for _, d := range further {
		var definition struct{ Spec struct{ Config string } }
		if err := api.get(definitionsOf(named["K8S_POD_NAMESPACE"])+"/"+d.Name, &definition); err != nil {
			return m, err
		}
		if d.List, err = libcni.NetworkConfFromBytes([]byte(definition.Spec.Config)); err != nil {
			return m, err
		}
		m.Delegates = append(m.Delegates, d)
	}
	return m, nil
}

// dial reaches the API server that a kubeconfig of these tests names.
func dial(kubeconfig string) (*controlPlane, error) {
	var config struct {
		Clusters [1]struct {
			Cluster struct {
				Server string
				CA     []byte `json:"certificate-authority-data"`
			}
		}
	}
	text, err := os.ReadFile(kubeconfig)
	if err := errors.Join(err, json.Unmarshal(text, &config)); err != nil {
		return nil, err
	}
	server, roots := config.Clusters[0].Cluster, x509.NewCertPool()
	roots.AppendCertsFromPEM(server.CA)
	return &controlPlane{url: server.Server, client: &http.Client{
		Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}},
	}}, nil
}
