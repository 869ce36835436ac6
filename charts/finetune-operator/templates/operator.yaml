# The names are fixed: a cluster has one operator, and Helm then refuses a second.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: finetune-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # never two at once; jobs run on without one
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "finetune.labels" . | nindent 8 }}
    spec:
      serviceAccountName: finetune-operator
      imagePullSecrets:
        {{- range .Values.images.pullSecrets }}
        - name: {{ . | quote }}
        {{- end }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ .Values.images.operator | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: FINETUNE_SETTINGS
              value: {{ include "finetune.settings" . | fromYaml | toJson | quote }}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
