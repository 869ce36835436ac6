{{- define "finetune.monitoringMetadata" -}}
name: finetune-operator
namespace: {{ .Release.Namespace }}
labels: {{ merge (include "finetune.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
{{- end }}

{{- if .Values.monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "finetune.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  endpoints: [{port: http, interval: 30s}]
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
  endpoints: [{port: http, interval: 30s}]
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
