{{- /* Every object of the kustomize bases, moved to the release's namespace. */}}
{{- $files := "bases/*.yaml" }}
{{- if (.Values.monitoring).enabled }}
{{- $files = "{bases,monitoring}/*.yaml" }}
{{- end }}
{{- range $path, $_ := .Files.Glob $files }}
{{- range splitList "\n---\n" ($.Files.Get $path) }}
{{- $object := fromYaml . | toJson | replace "dlock-system" $.Release.Namespace | fromJson }}
{{- if eq $object.kind "Deployment" }}
{{- include "dlock.configure" (dict "deployment" $object "values" $.Values) }}
{{- else if eq (dir $path) "monitoring" }}
{{- $_ := merge $object.metadata.labels (default dict $.Values.monitoring.labels) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
