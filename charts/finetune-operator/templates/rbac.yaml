apiVersion: v1
kind: ServiceAccount
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-operator
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [list, watch, delete]}
  - {apiGroups: [finetune.dev], resources: [finetunejobs/status], verbs: [update]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [list, watch]}
  - {apiGroups: [visibility.kueue.x-k8s.io], resources: [localqueues/pendingworkloads], verbs: [get]}
  # Created and deleted: only the pods that check a job's inputs or read its result.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To know which pod a progress report comes from.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # So that kopf notices Kueue or KubeRay being installed later.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: finetune-operator
  labels: {{- include "finetune.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-operator}
subjects:
  - {kind: ServiceAccount, name: finetune-operator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-viewer
  labels:
    {{- include "finetune.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-editor
  labels:
    {{- include "finetune.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [finetune.dev]
    resources: [finetunejobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
