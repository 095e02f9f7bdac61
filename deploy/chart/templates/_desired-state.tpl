{{/*
Adds a fabric or a domain to state.resources, and any secret that it spells out to state.secrets.
Takes state, kind, name, values, and field: secret or token.
*/}}
{{- define "weft.declare" -}}
{{- $key := print .field "Key" -}}
{{- $file := print .field "_file" -}}
{{- $resource := omit .values "domains" .field $key -}}
{{- $_ := set (set $resource "kind" .kind) "name" .name -}}
{{- if hasKey .values .field -}}
{{- /* A Secret's key has no slash, and the digest tells a.b/c from a/b.c. */ -}}
{{- $entry := printf "%s-%s" (replace "/" "." .name) (sha256sum .name | trunc 8) -}}
{{- $_ := set .state.secrets $entry (get .values .field | b64enc) -}}
{{- $_ := set $resource $file (print "/etc/weft/secrets/inline/" $entry) -}}
{{- else if hasKey .values $key -}}
{{- $_ := set $resource $file (print "/etc/weft/secrets/existing/" (get .values $key)) -}}
{{- end -}}
{{- $_ := set .state "resources" (append .state.resources $resource) -}}
{{- end -}}
