apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-viewer
  labels:
    {{- include "finetune.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get, list]}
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
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get, list]}
  # To reach the pod that serves a job's logs and model, and takes its uploads.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: finetune-cluster-reader
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [finetune-operator], verbs: [list]}
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [kueue-controller-manager, kuberay-operator]
    verbs: [list]
{{- with .Values.clusterReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: finetune-cluster-reader
  labels: {{- include "finetune.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-cluster-reader}
subjects: {{ toJson . }}
{{- end }}
