{{- if ne (toString .Values.limitPortForward) "false" }}
# A role cannot name pods by a pattern. This concerns only those who may run jobs but have no other way into
# a pod, as with finetune-editor alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: finetune-port-forward
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/portforward]}
  validations:
    - expression: >-
        request.name.matches('-[0-9a-f]{6}-files$')
        || !authorizer.group('finetune.dev').resource('finetunejobs').namespace(request.namespace).check('create').allowed()
        || authorizer.group('').resource('pods').subresource('exec').namespace(request.namespace).name(request.name).check('create').allowed()
      message: finetune-editor may port-forward only to the pod that serves a FineTuneJob's files
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: finetune-port-forward
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  policyName: finetune-port-forward
  validationActions: [Deny]
{{- end }}
