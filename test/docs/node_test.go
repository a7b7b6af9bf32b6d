//go:build linux

package docs_test

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/plumbline-cni/plumbline/internal/sandbox"
)

const addPod = `echo '{"cniVersion": "1.0.0", "name": "plumbline", "type": "plumbline-cni", "managed": true, "stateDir": "/var/lib/plumbline",
	"runtimeConfig": {"portMappings": [{"hostPort": 8080, "containerPort": 80}]}}' |
CNI_COMMAND=ADD CNI_CONTAINERID=87428fc522803 CNI_NETNS=/run/web CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin \
	CNI_ARGS='K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web' /opt/cni/bin/plumbline-cni`

// withAPod makes the machine a node that runs shop/web, and reaches a server at 192.0.2.1:443.
func withAPod(m *machine) {
	m.router.Address("lo", "192.0.2.1/32")
	m.router.Echo(443)
	pod := sandbox.NewPod(m.t, "web")
	m.do(func() error {
		return errors.Join(os.WriteFile("/run/web", nil, 0o600), unix.Mount(fmt.Sprint("/proc/self/fd/", pod.FD()), "/run/web", "", unix.MS_BIND, ""))
	})
	m.run("plumbline node up cluster.yaml --members members.yaml")
	m.run(addPod)
}
