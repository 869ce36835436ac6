{{- range $team := .Values.teams }}
{{- /* One that exists is left as it is, unless this chart made it. */}}
{{- $existing := lookup "v1" "Namespace" "" .namespace }}
{{- if or (not $existing) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $existing) "finetune-operator") }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .namespace }}
  labels:
    {{- include "finetune.labels" $ | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- if ne $.Values.jobs.serviceAccount "default" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $.Values.jobs.serviceAccount }}
  namespace: {{ quote .namespace }}
  labels: {{- include "finetune.labels" $ | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/resource-policy" "keep") (.serviceAccountAnnotations | default dict) | toJson }}
{{- end }}
{{- range $name := keys $.Values.queues | sortAlpha | concat (empty $.Values.queues | ternary list (list "finetune-helpers")) }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $team.namespace }}
  {{- include "finetune.kept" $ | nindent 2 }}
spec: {clusterQueue: {{ quote $name }}}
{{- end }}
{{- range $role, $subjects := dict "finetune-editor" .editors "finetune-viewer" .viewers }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote $team.namespace }}
  labels: {{- include "finetune.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
{{- end }}
