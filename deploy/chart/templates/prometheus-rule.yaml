{{- if .Values.prometheusRule.enabled -}}
{{- $rules := .Files.Get "dashboards/prometheus/alerts.yaml" | fromYaml -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "weft.metadata" (dict "root" . "component" "monitoring" "suffix" "" "labels" .Values.prometheusRule.labels) }}
spec:
  groups: {{- required "the chart lacks dashboards/prometheus/alerts.yaml: copy it with `helm package`, which follows its link" $rules.groups | toYaml | nindent 4 }}
{{- end }}
