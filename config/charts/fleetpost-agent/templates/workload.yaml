{{- if eq .Values.kind "Deployment" }}
{{ include "fleetpost.disruptionBudget" . }}
---
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
spec:
  {{- if eq .Values.kind "Deployment" }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "fleetpost.labels" . | nindent 6 }}
  template:
    metadata:
      {{- include "fleetpost.podMetadata" . | nindent 6 }}
    spec:
      {{- include "fleetpost.pod" . | nindent 6 }}
      containers:
        - name: agent
          args:
            - agent
            - {{ printf "--listen=%s:8080" .Values.bindAddress | quote }}
            {{- with .Values.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- include "fleetpost.container" . | nindent 10 }}
