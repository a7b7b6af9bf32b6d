{{- if .Values.admissionPolicy }}
# RBAC cannot hold an agent to its own Node. A pod's token names that Node, and this can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plumbline
  labels: {app.kubernetes.io/name: plumbline}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:plumbline'
  validations:
    - message: a Plumbline agent may change only its own Node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]).all(name, name == object.metadata.name)
    - message: a Plumbline agent may change only labels that start with plumbline.cni/
      expression: >-
        [[object, oldObject], [oldObject, object]].all(pair, pair[0].metadata.?labels.orValue({}).all(key,
        key.startsWith('plumbline.cni/') || pair[0].metadata.labels[?key] == pair[1].metadata.?labels[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plumbline
  labels: {app.kubernetes.io/name: plumbline}
spec:
  policyName: plumbline
  validationActions: [Deny]
{{- end }}
