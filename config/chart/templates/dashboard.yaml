{{- if (.Values.monitoring).enabled }}
{{- $labels := dict "app.kubernetes.io/name" "dlock" "grafana_dashboard" "1" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: dlock-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge $labels (default dict .Values.monitoring.labels) | toJson }}
data:
  dlock.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
