{{/* Users' text reaches the output only through quote, toJson or toYaml, and never through tpl. */}}

{{/* Starts with a letter, as a Service's must, and leaves room for the longest suffix. */}}
{{- define "weft.name" -}}
{{- $name := ternary .Release.Name (print "weft-" .Release.Name) (hasPrefix "weft" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 33 | trimAll "-" -}}
{{- end -}}

{{/* Takes root and component. Pods carry no version, so that a new one alone rolls nothing. */}}
{{- define "weft.selector" -}}
app.kubernetes.io/name: weft
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{/* Takes root, component and suffix, and perhaps namespace, labels and annotations. */}}
{{- define "weft.metadata" -}}
{{- $labels := include "weft.selector" . | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" .root.Chart.AppVersion -}}
metadata:
  name: {{ list (include "weft.name" .root) .suffix | compact | join "-" | quote }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  labels: {{- merge $labels (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* Takes selector, and part: the gateway's or the plugin's values. */}}
{{- define "weft.podMetadata" -}}
metadata:
  labels: {{- merge (deepCopy .selector) (.part.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with .part.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* What the gateway's and the plugin's pods have in common. Takes root and part. */}}
{{- define "weft.podSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .part.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .part.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .part.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .part.nodeRequirements }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: {{- toYaml . | nindent 12 }}
{{- end }}
{{- end -}}

{{/* Takes user, and perhaps the one capability to keep. */}}
{{- define "weft.securityContext" -}}
securityContext:
  runAsUser: {{ .user }}
  runAsNonRoot: {{ ne .user 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]{{ with .capability }}, add: [{{ . }}]{{ end }}}
{{- end -}}

{{/* Takes an image's values. */}}
{{- define "weft.image" -}}
image: {{ list (printf "%s:%s" .repository .tag) .digest | compact | join "@" | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}

{{/* Takes the timeout. A slow start, as with many regions to restore, has five minutes. */}}
{{- define "weft.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: {{ int . }}
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: {{ int . }}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: {{ int . }}
{{- end -}}

{{/* An argument of a container, in which the kubelet would otherwise expand $(NAME). */}}
{{- define "weft.argument" -}}
{{- replace "$" "$$" . | toJson -}}
{{- end -}}

{{- define "weft.anyAddress" -}}
{{- ternary "[::]" "0.0.0.0" .Values.network.ipv6 -}}
{{- end -}}

{{/* The bytes in a quantity that the schema allows, or 0 in none. */}}
{{- define "weft.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $text := . | default "0" -}}
{{- mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text)) | int64 -}}
{{- end -}}
