{{- $account := printf "{kind: ServiceAccount, name: finetune-operator, namespace: %q}" .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
---
# In the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-operator-jobs
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  # Patched: only to take back a request for files. Deleted: only after a time to live.
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [list, watch, patch, delete]}
  - {apiGroups: [finetune.dev], resources: [finetunejobs/status], verbs: [update]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [list, watch]}
  - {apiGroups: [visibility.kueue.x-k8s.io], resources: [localqueues/pendingworkloads], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create]}
  # Created and deleted: only the pods that check a job's inputs or read its run folder.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- range .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: finetune-operator-jobs
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "finetune.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-operator-jobs}
subjects: [{{ $account }}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-operator
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloadpriorityclasses, resourceflavors, admissionchecks]
    verbs: [list, watch]
  # To know which pod a progress report comes from.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # So that kopf notices Kueue or KubeRay being installed later.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  {{- if .Values.watchNamespaces }}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: finetune-operator
  labels: {{- include "finetune.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-operator}
subjects: [{{ $account }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [finetune-operator], verbs: [get, update]}
  # The totals of GPU time.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [finetune-spend], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: finetune-operator}
subjects: [{{ $account }}]
