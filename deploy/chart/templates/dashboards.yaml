{{- if .Values.dashboards.enabled -}}
{{- $files := .Files.Glob "dashboards/grafana/*.json" -}}
{{- if not $files }}{{ fail "the chart lacks dashboards/grafana: copy it with `helm package`, which follows its link" }}{{ end -}}
{{- range $path, $_ := $files }}
{{- $suffix := print "dashboard-" (base $path | trimPrefix "weft-" | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "weft.metadata" (merge (dict "root" $ "component" "monitoring" "suffix" $suffix) $.Values.dashboards) }}
data: {{- ($.Files.Glob $path).AsConfig | nindent 2 }}
{{- end }}
{{- end }}
