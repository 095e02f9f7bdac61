{{- if .Values.podMonitor.enabled -}}
{{- $jobs := dict "gateway" "weft" -}}
{{- if .Values.devicePlugin.enabled }}{{ $_ := set $jobs "device-plugin" "weft-device-plugin" }}{{ end -}}
{{- range $component, $job := $jobs }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "weft.metadata" (dict "root" $ "component" $component "suffix" $component "labels" $.Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "weft.selector" (dict "root" $ "component" $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $.Values.podMonitor.interval }}
      {{- if eq $component "gateway" }}
      scheme: https
      tlsConfig:
        ca:
          secret: {name: {{ quote $.Values.tls.secretName }}, key: ca.crt}
        serverName: {{ quote $.Values.tls.peerName }}
      authorization:
        credentials:
          name: {{ $.Values.podMonitor.tokenSecret | default (print (include "weft.name" $) "-metrics") | quote }}
          key: token
      {{- end }}
      # The Operator sets endpoint, pod and namespace itself, which would displace the tenants'.
      honorLabels: true
      # The dashboards and the alerts go by these two.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
