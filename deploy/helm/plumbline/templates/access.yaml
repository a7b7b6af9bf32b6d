apiVersion: v1
kind: ServiceAccount
metadata:
  name: plumbline
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: plumbline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plumbline
  labels: {app.kubernetes.io/name: plumbline}
rules:
  {{- /* Only if the spec, outside its comments, sets networkPolicy somewhere to anything but off. */}}
  {{- $spec := regexReplaceAll `(?m)(^|\s)#.*$` .Values.spec "" }}
  {{- $key := `\bnetworkPolicy["']?\s*:\s*` }}
  {{- if gt (len (regexFindAll $key $spec -1)) (len (regexFindAll (print $key `["']?(?i:false|no|n|off|null)\b`) $spec -1)) }}
  # NetworkPolicy, which selects pods and namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Labels, an annotation and NetworkUnavailable. This gives no right to a Node's spec.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plumbline
  labels: {app.kubernetes.io/name: plumbline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plumbline}
subjects:
  - kind: ServiceAccount
    name: plumbline
    namespace: {{ .Release.Namespace | quote }}
---
# Events about Nodes live in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plumbline
  namespace: default
  labels: {app.kubernetes.io/name: plumbline}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plumbline
  namespace: default
  labels: {app.kubernetes.io/name: plumbline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plumbline}
subjects:
  - kind: ServiceAccount
    name: plumbline
    namespace: {{ .Release.Namespace | quote }}
