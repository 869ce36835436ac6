{{- range $name, $spec := .Values.flavors }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: {{ quote $name }}
  {{- include "finetune.kept" $ | nindent 2 }}
spec: {{ toJson $spec }}
{{- end }}

{{- range $name, $levels := .Values.topologies }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: {{ quote $name }}
  {{- include "finetune.kept" $ | nindent 2 }}
spec:
  levels: [{{ range $levels }}{nodeLabel: {{ quote . }}}, {{ end }}]
{{- end }}

{{- range $name, $value := .Values.priorities }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: {{ quote $name }}
  {{- include "finetune.kept" $ | nindent 2 }}
value: {{ int $value }}
{{- end }}

{{- $provisions := false }}
{{- $namespaces := list }}
{{- range .Values.teams }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- range $name, $queue := .Values.queues }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: {{ quote $name }}
  {{- include "finetune.kept" $ | nindent 2 }}
spec:
  namespaceSelector:
    {{- if $namespaces }}
    matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
    {{- else }} {}
    {{- end }}
  preemption:
    withinClusterQueue: LowerPriority
  {{- with .cohort }}
    reclaimWithinCohort: Any
  cohortName: {{ quote . }}
  {{- end }}
  {{- if .queuedProvisioning }}
  {{- $provisions = true }}
  admissionChecksStrategy:
    admissionChecks: [{name: finetune-queued-provisioning}]
  {{- end }}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, ephemeral-storage]
      flavors:
        {{- range .quotas }}
        - name: {{ quote .flavor }}
          resources:
            - {name: cpu, nominalQuota: {{ quote .cpu }}}
            - {name: memory, nominalQuota: {{ quote .memory }}}
            - {name: nvidia.com/gpu, nominalQuota: {{ int .gpus | quote }}}
            - {name: ephemeral-storage, nominalQuota: {{ .disk | default "1Pi" | quote }}}
        {{- end }}
{{- end }}

{{- if and $namespaces .Values.queues }}
{{- $checks := int .Values.jobs.maxInspectors }}
{{- $servers := int .Values.jobs.maxFilePods }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: finetune-helpers
  {{- include "finetune.kept" . | nindent 2 }}
---
# For the pods that check a job or read its run folder, with room for as many as the operator starts.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: finetune-helpers
  {{- include "finetune.kept" . | nindent 2 }}
spec:
  namespaceSelector:
    matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
  resourceGroups:
    - coveredResources: [cpu, memory, ephemeral-storage]
      flavors:
        - name: finetune-helpers
          # A cloud may raise their requests, or add a sidecar.
          resources:
            - {name: cpu, nominalQuota: {{ mul 500 (add $checks $servers) }}m}
            - {name: memory, nominalQuota: {{ add (mul 2 $checks) $servers }}Gi}
            - {name: ephemeral-storage, nominalQuota: 1Pi}
{{- end }}

{{- if $provisions }}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: finetune-queued-provisioning
  {{- include "finetune.kept" . | nindent 2 }}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: finetune-queued-provisioning}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata:
  name: finetune-queued-provisioning
  {{- include "finetune.kept" . | nindent 2 }}
spec:
  provisioningClassName: queued-provisioning.gke.io
  managedResources: [nvidia.com/gpu]
  # GKE takes one set of pods, and a job has two: its head and its other workers.
  podSetMergePolicy: IdenticalWorkloadSchedulingRequirements
{{- end }}
