{{- $keys := dict "commonName" "common-name" "tokenSha256" "token-sha256" -}}
{{- $users := list -}}
{{- range .Values.users -}}
{{- $user := dict -}}
{{- range $key, $value := . }}{{ $_ := set $user (get $keys $key | default $key) $value }}{{ end -}}
{{- $users = append $users $user -}}
{{- end -}}
{{- if and .Values.podMonitor.enabled (not .Values.podMonitor.tokenSecret) -}}
{{- /* The PodMonitor's token. An upgrade keeps the one that the cluster has. */ -}}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (print (include "weft.name" .) "-metrics") -}}
{{- $token := dig "data" "token" "" $existing | b64dec | default (randAlphaNum 48) -}}
{{- $users = append $users (dict "name" "weft-pod-monitor" "role" "viewer" "token-sha256" (sha256sum $token)) -}}
apiVersion: v1
kind: Secret
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "metrics") }}
data: {token: {{ b64enc $token | quote }}}
---
{{ end -}}
apiVersion: v1
kind: ConfigMap
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "access") }}
data: {{- dict "access.json" (dict "version" 1 "users" $users | toPrettyJson) | toYaml | nindent 2 }}
