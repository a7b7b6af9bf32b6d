package sandbox

import (
	"context"
	"net/netip"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"

	"github.com/plumbline-cni/plumbline/internal/cnicall"
)

// A Runtime calls one list of plugins on a node through libcni, as containerd and Nomad do.
type Runtime struct {
	CNI  *libcni.CNIConfig
	List *libcni.NetworkConfigList
	node *Host
}

// A PortMapping is an entry of the portMappings capability.
type PortMapping = cnicall.PortMapping

// Runtime returns a runtime on this host that finds the list's plugins in pluginDirs.
func (h *Host) Runtime(conflist string, pluginDirs ...string) *Runtime {
	h.tb.Helper()
	list, err := libcni.NetworkConfFromBytes([]byte(conflist))
	if err != nil {
		h.tb.Fatalf("read CNI list: %v\n%s", err, conflist)
	}
	return &Runtime{CNI: libcni.NewCNIConfigWithCacheDir(pluginDirs, h.tb.TempDir(), nil), List: list, node: h}
}

// Attachment describes eth0 of the pod to a [Runtime]. The caller may change it.
func Attachment(pod *Host, ports ...PortMapping) *libcni.RuntimeConf {
	conf := &libcni.RuntimeConf{ContainerID: pod.Name(), NetNS: pod.Path(), IfName: "eth0", CapabilityArgs: map[string]any{}}
	if len(ports) > 0 {
		conf.CapabilityArgs["portMappings"] = ports
	}
	return conf
}

// Add sends ADD down the list.
func (r *Runtime) Add(conf *libcni.RuntimeConf) (result *types100.Result, err error) {
	err = r.call(func(ctx context.Context) error {
		result, err = cnicall.Add(ctx, r.CNI, r.List, conf)
		return err
	})
	return result, err
}

// Check sends CHECK down the list.
func (r *Runtime) Check(conf *libcni.RuntimeConf) error {
	return r.call(func(ctx context.Context) error { return r.CNI.CheckNetworkList(ctx, r.List, conf) })
}

// Del sends DEL up the list.
func (r *Runtime) Del(conf *libcni.RuntimeConf) error {
	return r.call(func(ctx context.Context) error { return r.CNI.DelNetworkList(ctx, r.List, conf) })
}

func (r *Runtime) call(verb func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), commandLimit)
	defer cancel()
	return r.node.Do(func() error { return verb(ctx) })
}

// Addresses lists the addresses in a result, in its order.
func Addresses(result *types100.Result) []netip.Addr { return cnicall.Addresses(result) }
