{{- define "finetune.monitoringMetadata" -}}
name: finetune-operator
namespace: {{ .Release.Namespace }}
labels: {{ merge (include "finetune.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
{{- end }}


# What a scrape of /metrics must present. The cluster makes the token, and its account may do nothing.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: finetune-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: finetune-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
  annotations: {kubernetes.io/service-account.name: finetune-metrics}

{{- if .Values.monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "finetune.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 30s
      authorization: {type: Bearer, credentials: {name: finetune-metrics, key: token}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "finetune.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.gke }}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata: {{- include "finetune.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 30s
      authorization: {type: Bearer, credentials: {secret: {name: finetune-metrics, key: token}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: finetune-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [finetune-metrics], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: finetune-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: finetune-metrics}
# Google's collector, on a Standard cluster and on Autopilot.
subjects:
  - {kind: ServiceAccount, name: collector, namespace: gmp-system}
  - {kind: ServiceAccount, name: collector, namespace: gke-gmp-system}
---
apiVersion: monitoring.googleapis.com/v1
kind: Rules
metadata: {{- include "finetune.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: finetune-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") (include "finetune.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
data:
  finetune.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
