apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plumbline
  namespace: kube-system
  labels: {app.kubernetes.io/name: plumbline}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: plumbline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plumbline}
    spec:
      serviceAccountName: plumbline
      priorityClassName: system-node-critical
      # It runs before the node has a pod network or cluster DNS, and so before the node is ready.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: agent
          image: %s
          imagePullPolicy: IfNotPresent
          args: %s
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            # Runtimes mount /proc/sys read-only in any other container.
            privileged: true
            readOnlyRootFilesystem: true
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9477, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9477, path: /readyz}
            timeoutSeconds: 5
            periodSeconds: 3
          resources:
            requests: {cpu: 25m, memory: 100Mi}
          volumeMounts:
            - {name: spec, mountPath: /etc/plumbline, readOnly: true}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: state, mountPath: /var/lib/plumbline}
            - {name: run, mountPath: /run/plumbline}%s
      volumes:
        - name: spec
          configMap: {name: plumbline}
        - name: cni-conf
          hostPath:
            path: /etc/cni/net.d
            type: DirectoryOrCreate
        - name: cni-bin
          hostPath:
            path: /opt/cni/bin
            type: DirectoryOrCreate
        - name: state
          hostPath: {path: /var/lib/plumbline, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/plumbline, type: DirectoryOrCreate}%s
