{{- define "finetune.selector" -}}
app.kubernetes.io/name: finetune-operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "finetune.labels" -}}
{{ include "finetune.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* For what jobs depend on, and so must outlive the release. */}}
{{- define "finetune.kept" -}}
labels: {{- include "finetune.labels" . | nindent 2 }}
annotations: {helm.sh/resource-policy: keep}
{{- end }}

{{/* Of several Deployments with the name, the oldest, which no tenant's namesake can displace. */}}
{{- define "finetune.kuberayNamespace" -}}
{{- $found := list }}
{{- if not .Values.kuberay.namespace }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- if eq .metadata.name "kuberay-operator" }}
{{- $found = append $found (printf "%s %s" .metadata.creationTimestamp .metadata.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- .Values.kuberay.namespace | default (sortAlpha $found | first | default "ray-system" | splitList " " | last) }}
{{- end }}

{{- define "finetune.podSecurity" -}}
{runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "finetune.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "finetune.pullSecrets" -}}
[{{ range .Values.images.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{/* The fields of finetune_operator.settings.Settings. */}}
{{- define "finetune.settings" -}}
image: {{ .Values.images.workloads | quote }}
operatorImage: {{ .Values.images.operator | quote }}
imagePullPolicy: {{ .Values.images.pullPolicy }}
imagePullSecrets: {{ toJson .Values.images.pullSecrets }}
defaultOutput: {{ .Values.defaults.output | default nil | toJson }}
defaultQueue: {{ .Values.defaults.queue | quote }}
serviceAccount: {{ .Values.jobs.serviceAccount | quote }}
acceleratorLabel: {{ .Values.jobs.acceleratorLabel | quote }}
tolerations: {{ toJson .Values.jobs.tolerations }}
spotLabel: {{ .Values.jobs.spotLabel | quote }}
spotSelector: {{ .Values.jobs.spotSelector | default dict | toJson }}
nodeWaitSeconds: {{ .Values.jobs.nodeWaitSeconds | default 900 | int }}
helperDisk: {{ .Values.jobs.helperDisk | default nil | toJson }}
metricsTokenFile: /var/run/finetune-metrics/token
cacheClaim: {{ .Values.jobs.cacheClaim | default nil | toJson }}
podTemplate: {{ toJson .Values.jobs.podTemplate }}
networkPolicy: {{ .Values.networkPolicy.enabled }}
alsoAllow: {{ toJson .Values.networkPolicy.alsoAllow }}
kuberayNamespace: {{ include "finetune.kuberayNamespace" . | quote }}
namespace: {{ .Release.Namespace | quote }}
watchNamespaces: {{ toJson .Values.watchNamespaces }}
maxFilePods: {{ .Values.jobs.maxFilePods }}
reportUrl: http://finetune-operator.{{ .Release.Namespace }}.svc:8080/reports
reportSeconds: {{ .Values.jobs.reportSeconds }}
checkAfterSeconds: {{ .Values.jobs.checkAfterSeconds }}
maxInspectors: {{ .Values.jobs.maxInspectors }}
{{- end }}
