{{- if .Values.monitoring.enabled }}
{{ include "fleetpost.podMonitor" . }}
{{- end }}
