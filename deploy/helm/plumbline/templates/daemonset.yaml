{{- $networkd := list }}
{{- if and .Values.prepareHost (contains "aws-eni" .Values.spec) }}
{{- $networkd = list "/etc/systemd/networkd.conf.d" "/etc/systemd/network" "/run/systemd/network" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plumbline
  namespace: {{ .Release.Namespace | quote }}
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
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ .Values.image | default (print "localhost/plumbline:" .Chart.AppVersion) | toJson }}
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - /etc/plumbline/cluster.yaml
            {{- with .Values.apiServer }}
            - {{ print "--api-server=" . | toJson }}
            {{- end }}
            {{- if or .Values.exposeMetrics (ne (int .Values.port) 9477) }}
            - --listen={{ ternary "" "127.0.0.1" .Values.exposeMetrics }}:{{ int .Values.port }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            # Runtimes mount /proc/sys read-only in any other container.
            privileged: true
            readOnlyRootFilesystem: true
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ int .Values.port }}, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ int .Values.port }}, path: /readyz}
            timeoutSeconds: 5
            periodSeconds: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: spec, mountPath: /etc/plumbline, readOnly: true}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: state, mountPath: /var/lib/plumbline}
            - {name: run, mountPath: /run/plumbline}
            {{- range $i, $path := $networkd }}
            - {name: networkd-{{ $i }}, mountPath: {{ $path }}}
            {{- end }}
      volumes:
        - name: spec
          configMap: {name: plumbline}
        - name: cni-conf
          hostPath:
            path: {{ toJson .Values.cniConfDir }}
            type: DirectoryOrCreate
        - name: cni-bin
          hostPath:
            path: {{ toJson .Values.cniBinDir }}
            type: DirectoryOrCreate
        - name: state
          hostPath: {path: /var/lib/plumbline, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/plumbline, type: DirectoryOrCreate}
        {{- range $i, $path := $networkd }}
        - name: networkd-{{ $i }}
          hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
        {{- end }}
