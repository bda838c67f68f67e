{{- range $name, $hook := dict "migrate" "pre-install,pre-upgrade" "announce" "post-install,post-upgrade" "check" "test" "clean" "pre-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: {{ $hook }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: {{ $name }}
          image: addon:{{ $.Values.tag }}
{{- end }}
