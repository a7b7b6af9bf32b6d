//go:build linux

package cni

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/ipam"
)

// runtimeConfig reads what the runtime asks for this one pod.
func (d *decoder) runtimeConfig(raw json.RawMessage) object {
	return d.object("runtimeConfig.", raw, []string{"portMappings", "ips", "mac"}, map[string]string{
		"bandwidth": "declare that capability on the bandwidth plugin, chained after this one",
	})
}

func (d *decoder) ports(asked object) (ports []datapath.Port) {
	var mappings []portMapping
	if d.into(&mappings, "runtimeConfig.portMappings", asked["portMappings"], "a list of {hostPort, containerPort, protocol, hostIP}") {
		for _, m := range mappings {
			if port, err := m.port(); err != nil {
				d.invalid("portMappings", err)
			} else {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// A portMapping's keys match in any letter case, which Nomad needs.
type portMapping struct {
	HostPort, ContainerPort int
	Protocol, HostIP        string
}

func (m portMapping) port() (datapath.Port, error) {
	for _, number := range []int{m.HostPort, m.ContainerPort} {
		if number < 1 || number > math.MaxUint16 {
			return datapath.Port{}, fmt.Errorf("%d is not a port: give hostPort and containerPort from 1 to 65535", number)
		}
	}
	protocol := cmp.Or(datapath.Protocol(strings.ToLower(m.Protocol)), datapath.TCP)
	if !slices.Contains(datapath.Protocols(), protocol) {
		return datapath.Port{}, fmt.Errorf("unknown protocol %q: use tcp, udp or sctp", m.Protocol)
	}
	var host netip.Addr
	if m.HostIP != "" {
		var err error
		if host, err = netip.ParseAddr(m.HostIP); err != nil || host.Zone() != "" {
			return datapath.Port{}, fmt.Errorf("hostIP %q is not an address: give one of the node's, or leave it out", m.HostIP)
		}
	}
	if host == netip.IPv6Loopback() {
		return datapath.Port{}, fmt.Errorf("the kernel cannot pass hostIP %s on to a pod: use 127.0.0.1", host)
	}
	return datapath.Port{Protocol: protocol, Host: netip.AddrPortFrom(host.Unmap(), uint16(m.HostPort)), To: uint16(m.ContainerPort)}, nil
}

// workloadName finds in CNI_ARGS what Kubernetes or Nomad calls the pod. A job's
// author can set these, so they serve only in messages.
func workloadName(cniArgs string) string {
	args := map[string]string{}
	for pair := range strings.SplitSeq(cniArgs, ";") {
		key, text, _ := strings.Cut(pair, "=")
		args[key] = text
	}
	const longest = 320
	switch {
	case args["K8S_POD_NAME"] != "":
		return fmt.Sprintf("pod %.*q", longest, args["K8S_POD_NAMESPACE"]+"/"+args["K8S_POD_NAME"])
	case args["NOMAD_JOB_ID"] != "":
		return fmt.Sprintf("job %.*q", longest, args["NOMAD_JOB_ID"])
	default:
		return ""
	}
}

// workload finds in CNI_ARGS which pod this is. One that is named in two ways is nobody.
func workload(cniArgs string) ipam.Workload {
	const longest = 253
	only := func(key string) string {
		if values := slices.Compact(argValues(cniArgs, key)); len(values) == 1 && len(values[0]) <= longest {
			return values[0]
		}
		return ""
	}
	w := ipam.Workload{Namespace: only("K8S_POD_NAMESPACE"), Name: only("K8S_POD_NAME"), UID: only("K8S_POD_UID")}
	if w.Namespace == "" || w.Name == "" {
		return ipam.Workload{}
	}
	return w
}

// hairpinArg is the argument by which a job chooses for itself.
const hairpinArg = "PLUMBLINE_HAIRPIN"

// argValues returns every value that CNI_ARGS has for the key, in any letter case.
func argValues(cniArgs, key string) (values []string) {
	for pair := range strings.SplitSeq(cniArgs, ";") {
		if name, text, _ := strings.Cut(pair, "="); strings.EqualFold(name, key) {
			values = append(values, text)
		}
	}
	return values
}

// jobHairpin reads a job's own choice. Its author writes the arguments, so nothing but one true or false gets through.
func jobHairpin(cniArgs string) (*bool, error) {
	values := slices.Compact(argValues(cniArgs, hairpinArg))
	switch {
	case len(values) == 0:
		return nil, nil
	case len(values) == 1 && (values[0] == "true" || values[0] == "false"):
		return new(values[0] == "true"), nil
	}
	return nil, types.NewError(types.ErrInvalidEnvironmentVariables,
		fmt.Sprintf("%s in CNI_ARGS cannot be %.40q", hairpinArg, strings.Join(values, " and ")), `set it once, to "true" or "false"`)
}
