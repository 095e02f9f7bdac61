{{/*
Adds a fabric or a domain to state.resources, and any secret that it spells out to state.secrets.
Takes state, kind, name, values, and field: secret or token.
*/}}
{{- define "weft.declare" -}}
{{- $key := print .field "Key" -}}
{{- $file := print .field "_file" -}}
{{- $resource := omit .values "domains" .field $key -}}
{{- include "weft.checkRate" (list (print .name ": quota.maxBytesPerSecond") (dig "quota" "maxBytesPerSecond" "" .values) false) -}}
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

{{/*
Asks what weftd would ask about a rate that may be bits or bytes. Takes a list: the setting's name,
its value, and whether it is a link's rate, which people know by its gigabits, as in 25G.
*/}}
{{- define "weft.checkRate" -}}
{{- $text := toString (index . 1) -}}
{{- $namesLink := and (index . 2) (regexMatch "^(10|25|40|50|100|200|400|800) ?([Gg]|gb)$" $text) -}}
{{- if or $namesLink (regexMatch "[KMGTP]b$" $text) -}}
{{- $amount := regexFind "^[0-9.]+ ?." $text | upper -}}
{{- fail (printf "%s: %s may be bits or bytes: do you mean %sbit/s or %sB/s?" (index . 0) $text $amount $amount) -}}
{{- end -}}
{{- end -}}
