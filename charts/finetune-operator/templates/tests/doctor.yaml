{{- /* `helm test`: what `finetune doctor` tells a user of the first team, or of this namespace. */}}
{{- $namespace := first (.Values.watchNamespaces | default (list .Release.Namespace)) }}
{{- with .Values.teams }}{{ $namespace = (first .).namespace }}{{ end }}
{{- $hook := "{helm.sh/hook: test, helm.sh/hook-weight: '-1', helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'}" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: finetune-doctor
  namespace: {{ .Release.Namespace }}
  annotations: {{ $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: finetune-doctor
  namespace: {{ quote $namespace }}
  annotations: {{ $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-editor}
subjects: [{kind: ServiceAccount, name: finetune-doctor, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: finetune-doctor
  annotations: {{ $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: finetune-cluster-reader}
subjects: [{kind: ServiceAccount, name: finetune-doctor, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: finetune-doctor
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  restartPolicy: Never
  serviceAccountName: finetune-doctor
  imagePullSecrets: {{ include "finetune.pullSecrets" . }}
  securityContext: {{ include "finetune.podSecurity" . }}
  containers:
    - name: doctor
      image: {{ .Values.images.operator | quote }}
      imagePullPolicy: {{ .Values.images.pullPolicy }}
      command: [finetune, doctor, --namespace, {{ quote $namespace }}]
      securityContext: {{ include "finetune.containerSecurity" . }}
