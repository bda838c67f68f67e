{{/* Both charts use this file. Names are fixed, since a cluster runs at most one of each. */}}

{{- define "fleetpost.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
{{- end }}

{{- define "fleetpost.clusterMetadata" -}}
name: {{ .Chart.Name }}
labels:
  {{- include "fleetpost.labels" . | nindent 2 }}
{{- end }}

{{- define "fleetpost.metadata" -}}
{{- if ne .Release.Namespace "fleet-system" }}
{{- fail "Fleetpost runs in the namespace fleet-system: add --namespace fleet-system --create-namespace" }}
{{- end -}}
namespace: fleet-system
{{ include "fleetpost.clusterMetadata" . }}
{{- end }}

{{/* The ServiceAccount, bound to the ClusterRole and the Role of its name. */}}
{{- define "fleetpost.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- range $kind, $metadata := dict "ClusterRole" "fleetpost.clusterMetadata" "Role" "fleetpost.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.Chart.Name }}}
subjects:
  - {kind: ServiceAccount, namespace: fleet-system, name: {{ $.Chart.Name }}}
{{- end }}
{{- end }}

{{- define "fleetpost.podMetadata" -}}
labels:
  {{- merge (include "fleetpost.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
{{- with .Values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "fleetpost.pod" -}}
serviceAccountName: {{ .Chart.Name }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "fleetpost.labels" . | nindent 8 }}
{{- range $field := list "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" "volumes" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fleetpost.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- with .Values.volumeMounts }}
volumeMounts: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "fleetpost.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fleetpost.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fleetpost.labels" . | nindent 6 }}
{{- end }}

{{- define "fleetpost.podMonitor" -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $metadata := include "fleetpost.metadata" . | fromYaml }}
  {{- merge $metadata (dict "labels" .Values.monitoring.labels) | toYaml | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "fleetpost.labels" . | nindent 6 }}
  podMetricsEndpoints:
    # A placement's namespace must not give way to the pod's.
    - {port: metrics, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
