apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "fleetpost.labels" . | nindent 6 }}
  template:
    metadata:
      {{- include "fleetpost.podMetadata" . | nindent 6 }}
    spec:
      {{- include "fleetpost.pod" . | nindent 6 }}
      containers:
        - name: hub
          args:
            - hub
            - {{ printf "--listen=%s:8080" .Values.bindAddress | quote }}
            - {{ printf "--webhook-listen=%s:9443" .Values.bindAddress | quote }}
            - --webhook-service=fleetpost-hub
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          lifecycle:
            # The webhook answers until the API server has stopped calling this replica.
            preStop:
              sleep: {seconds: 5}
          {{- include "fleetpost.container" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "fleetpost.labels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
{{ include "fleetpost.disruptionBudget" . }}
