// Package cnicall holds what a caller of CNI plugins needs beside libcni.
package cnicall

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/containernetworking/cni/libcni"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"
)

// A PortMapping is an entry of the portMappings capability.
type PortMapping struct {
	HostPort      int    `json:"hostPort"`
	ContainerPort int    `json:"containerPort"`
	Protocol      string `json:"protocol"`
	HostIP        string `json:"hostIP,omitempty"`
}

// PodArgs are the CNI_ARGS by which a Kubernetes runtime names a pod.
func PodArgs(namespace, name string) [][2]string {
	return [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", namespace}, {"K8S_POD_NAME", name}}
}

// Add sends ADD down the list, and returns the result in one form whatever the list's version.
func Add(ctx context.Context, cni libcni.CNI, list *libcni.NetworkConfigList, conf *libcni.RuntimeConf) (*types100.Result, error) {
	raw, err := cni.AddNetworkList(ctx, list, conf)
	if err != nil {
		return nil, err
	}
	result, err := types100.NewResultFromResult(raw)
	if err != nil {
		return nil, fmt.Errorf("convert the result: %w", err)
	}
	return result, nil
}

// Addresses lists the addresses in a result, in its order.
func Addresses(result *types100.Result) []netip.Addr {
	addrs := make([]netip.Addr, 0, len(result.IPs))
	for _, ip := range result.IPs {
		if ip == nil {
			continue
		}
		if a, ok := netipx.FromStdIP(ip.Address.IP); ok {
			addrs = append(addrs, a)
		}
	}
	return addrs
}
