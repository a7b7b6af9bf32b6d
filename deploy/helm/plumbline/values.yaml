# The text of the cluster's spec: --set-file spec=cluster.yaml. Run `plumbline check` on it first.
spec: ""

# The image that deploy/Dockerfile builds. Empty means localhost/plumbline at the chart's appVersion.
image: ""
imagePullSecrets: []

# The API server's own URL. Empty means its ClusterIP, which needs kube-proxy.
apiServer: ""

# Holds each agent to its own Node and labels. It needs Kubernetes 1.30 or later.
admissionPolicy: true

# Where the nodes' runtime looks for CNI files and plugins.
cniConfDir: /etc/cni/net.d
cniBinDir: /opt/cni/bin

# With aws-eni addresses, mounts systemd-networkd's directories, so that the agent can keep it off the ENIs.
prepareHost: true

# Health, readiness and metrics. exposeMetrics serves them on all the node's addresses, not only on loopback.
port: 9477
exposeMetrics: false

extraArgs: []
nodeSelector:
  kubernetes.io/os: linux
resources:
  requests: {cpu: 25m, memory: 100Mi}
