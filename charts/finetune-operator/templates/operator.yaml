# The names are fixed: a cluster has one operator, and Helm then refuses a second.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "finetune.labels" . | nindent 8 }}
    spec:
      serviceAccountName: finetune-operator
      imagePullSecrets: {{ include "finetune.pullSecrets" . }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "finetune.selector" . | nindent 14 }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      securityContext: {{ include "finetune.podSecurity" . }}
      volumes:
        - name: metrics-token
          secret: {secretName: finetune-metrics, items: [{key: token, path: token}]}
      containers:
        - name: operator
          image: {{ .Values.images.operator | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: FINETUNE_SETTINGS
              value: {{ include "finetune.settings" . | fromYaml | toJson | replace "$" "$$" | quote }}
          volumeMounts:
            - {name: metrics-token, mountPath: /var/run/finetune-metrics, readOnly: true}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
          securityContext: {{ include "finetune.containerSecurity" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  selector: {{- include "finetune.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
{{- end }}
