{{- /* Each DaemonSet keeps off the nodes of the pools before it, so a node has one gateway. */ -}}
{{- $taken := list -}}
{{- range $name, $pool := .Values.pools }}
{{- $gateway := mergeOverwrite (deepCopy $.Values.gateway) ($pool.gateway | default dict) -}}
{{- $match := dict "key" $pool.label "operator" "In" "values" $pool.values -}}
{{- $_ := set $gateway "nodeRequirements" (concat ($gateway.nodeRequirements | default list) $taken (list $match)) -}}
{{- $taken = append $taken (dict "key" $pool.label "operator" "NotIn" "values" $pool.values) -}}
{{ include "weft.gateway" (dict "root" $ "gateway" $gateway "suffix" (print "gateway-" $name)) }}
{{- end }}
{{- $rest := deepCopy .Values.gateway -}}
{{- $_ := set $rest "nodeRequirements" (concat ($rest.nodeRequirements | default list) $taken) -}}
{{ include "weft.gateway" (dict "root" . "gateway" $rest "suffix" "gateway") }}
