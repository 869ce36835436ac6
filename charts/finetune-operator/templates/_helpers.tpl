{{- define "finetune.selector" -}}
app.kubernetes.io/name: finetune-operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "finetune.labels" -}}
{{ include "finetune.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The fields of finetune_operator.settings.Settings. */}}
{{- define "finetune.settings" -}}
image: {{ .Values.images.workloads | quote }}
imagePullPolicy: {{ .Values.images.pullPolicy }}
imagePullSecrets: {{ toJson .Values.images.pullSecrets }}
defaultOutput: {{ .Values.defaults.output | default nil | toJson }}
defaultQueue: {{ .Values.defaults.queue | quote }}
serviceAccount: {{ .Values.jobs.serviceAccount | quote }}
acceleratorLabel: {{ .Values.jobs.acceleratorLabel | quote }}
tolerations: {{ toJson .Values.jobs.tolerations }}
reportUrl: http://finetune-operator.{{ .Release.Namespace }}.svc:8080/reports
reportSeconds: {{ .Values.jobs.reportSeconds }}
checkAfterSeconds: {{ .Values.jobs.checkAfterSeconds }}
maxInspectors: {{ .Values.jobs.maxInspectors }}
{{- end }}
