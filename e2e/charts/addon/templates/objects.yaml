apiVersion: apps/v1
kind: Deployment
metadata:
  name: addon
spec:
  selector:
    matchLabels: {app: addon}
  template:
    metadata:
      labels: {app: addon}
    spec:
      automountServiceAccountToken: no
      containers:
        - name: addon
          image: addon:{{ .Values.tag }}
          resources:
            limits: {cpu: 0.5}
      volumes:
        - name: login
          secret: {secretName: login, defaultMode: 0440}
---
apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: {{ .Values.password | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: kube-system
data:
  enabled: "yes"
  mode: "0644"
  odd: "1__0"
  script: |
    #!/bin/sh
    ---
      echo "  indented: é"
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Name }}-records
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: records
  namespace: {{ .Release.Name }}-records
  annotations:
    helm.sh/resource-policy: keep
---
apiVersion: addon.example.com/v1
kind: Gauge
metadata:
  name: {{ .Release.Name }}
spec:
  limit: 1e3
