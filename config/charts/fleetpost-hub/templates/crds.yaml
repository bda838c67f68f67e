{{- /* Helm never upgrades what is in a crds folder. As templates they are upgraded, and the annotation keeps them. */}}
{{- range $path, $file := .Files.Glob "crd/*.yaml" }}
{{- $crd := toString $file | fromYaml }}
{{- if or $.Values.crds.clusterProfile (ne $crd.spec.names.kind "ClusterProfile") }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- else }}
{{- fail "the chart's crd folder is empty: it is a symbolic link to config/crd" }}
{{- end }}
