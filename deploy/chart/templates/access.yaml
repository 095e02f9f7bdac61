{{- $keys := dict "commonName" "common-name" "tokenSha256" "token-sha256" -}}
{{- $users := list -}}
{{- range .Values.users -}}
{{- $user := dict -}}
{{- range $key, $value := . }}{{ $_ := set $user (get $keys $key | default $key) $value }}{{ end -}}
{{- $users = append $users $user -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "access") }}
data: {{- dict "access.json" (dict "version" 1 "users" $users | toPrettyJson) | toYaml | nindent 2 }}
