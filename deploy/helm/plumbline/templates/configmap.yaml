apiVersion: v1
kind: ConfigMap
metadata:
  name: plumbline
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: plumbline}
data:
  cluster.yaml: {{ required "give the cluster's spec: --set-file spec=cluster.yaml" .Values.spec | toJson }}
