{{- $state := dict "resources" list "secrets" dict -}}
{{- range $fabric, $values := .Values.fabrics -}}
{{- include "weft.declare" (dict "state" $state "kind" "Fabric" "name" $fabric "values" $values "field" "secret") -}}
{{- range $domain, $values := $values.domains -}}
{{- include "weft.declare" (dict "state" $state "kind" "Domain" "name" (print $fabric "/" $domain) "values" $values "field" "token") -}}
{{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "manifests") }}
data: {{- dict "fabrics.json" (toPrettyJson $state.resources) | toYaml | nindent 2 }}
---
apiVersion: v1
kind: Secret
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "inline") }}
data: {{- toYaml $state.secrets | nindent 2 }}
