{{- if .Values.devicePlugin.enabled -}}
{{- $plugin := .Values.devicePlugin -}}
{{- $paths := .Values.hostPaths -}}
{{- $selector := include "weft.selector" (dict "root" . "component" "device-plugin") | fromYaml -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "weft.metadata" (dict "root" . "component" "device-plugin" "suffix" "device-plugin") }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    {{- include "weft.podMetadata" (dict "selector" $selector "part" $plugin) | nindent 4 }}
    spec:
      {{- include "weft.podSpec" (dict "root" . "part" $plugin) | nindent 6 }}
      containers:
        - name: device-plugin
          {{- include "weft.image" $plugin.image | nindent 10 }}
          args:
            - device-plugin
            - --kubelet-dir=/var/lib/kubelet
            - {{ print "--pod-dir=" $paths.pods | quote }}
            - {{ print "--resource-name=" $plugin.resourceName | quote }}
            - --slots={{ int $plugin.slots }}
            - --metrics-listen={{ include "weft.anyAddress" . }}:9472
          ports:
            - {name: metrics, containerPort: 9472, protocol: TCP}
          {{- include "weft.probes" $plugin.probeTimeoutSeconds | nindent 10 }}
          resources: {{- $plugin.resources | default dict | toYaml | nindent 12 }}
          # The kubelet's sockets belong to root.
          {{- include "weft.securityContext" (dict "user" 0) | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # The plugin tells the kubelet paths in it, so it has the host's name for it.
            - {name: pods, mountPath: {{ quote $paths.pods }}}
      volumes:
        - name: device-plugins
          hostPath: {path: {{ print $paths.kubelet "/device-plugins" | quote }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ print $paths.kubelet "/pod-resources" | quote }}, type: Directory}
        - name: pods
          hostPath: {path: {{ quote $paths.pods }}, type: DirectoryOrCreate}
{{- end }}
