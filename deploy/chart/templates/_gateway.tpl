{{/* Each of these takes root, gateway (the values of one pool) and suffix (its DaemonSet's). */}}

{{- define "weft.gateway.check" -}}
{{- include "weft.checkRate" (list (print .suffix ": settings.linkRate") (dig "settings" "linkRate" "" .gateway) true) -}}
{{- $limit := dig "resources" "limits" "memory" "" .gateway -}}
{{- $room := add (include "weft.bytes" $limit) (include "weft.bytes" .gateway.hugePages.amount) -}}
{{- if and $limit (ge (include "weft.bytes" .gateway.regionBudget | int64) $room) -}}
{{- fail (printf "%s: regionBudget (%s) must be below resources.limits.memory (%s) plus any huge pages, since the gateway pays for provisioned regions" .suffix .gateway.regionBudget $limit) -}}
{{- end -}}
{{- if and (eq .gateway.efa.mode "devicePlugin") (not .gateway.efa.count) -}}
{{- fail (printf "%s: efa.count must be at least 1 with the device plugin: only a claim can ask for all devices" .suffix) -}}
{{- end -}}
{{- if eq (int .root.Values.network.port) (int .root.Values.network.metricsPort) -}}
{{- fail "network.port and network.metricsPort must differ" -}}
{{- end -}}
{{- end -}}

{{- define "weft.gateway.args" -}}
{{- $values := .root.Values -}}
{{- $port := int $values.network.port -}}
- --listen={{ include "weft.anyAddress" .root }}:{{ $port }}
- --advertise={{ ternary "[$(NODE_IP)]" "$(NODE_IP)" $values.network.ipv6 }}:{{ $port }}
{{- range $values.network.nodes }}
- {{ printf (ternary "--allow-peer=[%s]:%d" "--allow-peer=%s:%d" (contains ":" .)) . $port | quote }}
{{- end }}
- --metrics-listen={{ include "weft.anyAddress" .root }}:{{ int $values.network.metricsPort }}
- --tls-cert=/etc/weft/tls/tls.crt
- --tls-key=/etc/weft/tls/tls.key
- --tls-ca=/etc/weft/tls/ca.crt
- {{ print "--tls-peer-name=" $values.tls.peerName | quote }}
- --access-file=/etc/weft/access/access.json
- --manifest-dir=/etc/weft/manifests
- --state-dir=/var/lib/weft
- --socket=/run/weft/weft.sock
- --region-dir=/regions
{{- if $values.devicePlugin.enabled }}
- {{ print "--pod-dir=" $values.hostPaths.pods | quote }}
{{- end }}
{{- with .gateway.regionBudget }}
- --region-budget={{ . }}
{{- end }}
{{- range $key, $value := .gateway.settings }}
{{- $text := ternary $value (toJson $value) (kindIs "string" $value) }}
- {{ include "weft.argument" (printf "--%s=%s" (kebabcase $key) $text) }}
{{- end }}
{{- range .gateway.extraArgs }}
- {{ include "weft.argument" . }}
{{- end }}
{{- end -}}

{{- define "weft.gateway.resources" -}}
{{- $resources := .gateway.resources | default dict | deepCopy -}}
{{- $limits := $resources.limits | default dict -}}
{{- if eq .gateway.efa.mode "devicePlugin" -}}
{{- $_ := set $limits .gateway.efa.resourceName (int .gateway.efa.count) -}}
{{- else if eq .gateway.efa.mode "claim" -}}
{{- $_ := set $resources "claims" (list (dict "name" "efa")) -}}
{{- end -}}
{{- with .gateway.hugePages -}}
{{- if .amount }}{{ $_ := set $limits (print "hugepages-" .pageSize) .amount }}{{ end -}}
{{- end -}}
{{- set $resources "limits" $limits | toYaml -}}
{{- end -}}

{{/* Nothing here depends on the users or the fabrics, so changing those rolls nothing. */}}
{{- define "weft.gateway.volumes" -}}
{{- $values := .root.Values -}}
{{- $name := include "weft.name" .root -}}
{{- $regions := ternary $values.hostPaths.regions .gateway.hugePages.hostPath (empty .gateway.hugePages.amount) -}}
- name: state
  hostPath: {path: {{ quote $values.hostPaths.state }}, type: DirectoryOrCreate}
- name: sockets
  hostPath: {path: {{ quote $values.hostPaths.sockets }}, type: DirectoryOrCreate}
- name: regions
  hostPath: {path: {{ quote $regions }}, type: DirectoryOrCreate}
{{- if $values.devicePlugin.enabled }}
- name: pods
  hostPath: {path: {{ quote $values.hostPaths.pods }}, type: DirectoryOrCreate}
{{- end }}
- name: tls
  secret: {secretName: {{ quote $values.tls.secretName }}}
- name: access
  configMap: {name: {{ $name }}-access}
- name: manifests
  configMap: {name: {{ $name }}-manifests}
- name: inline-secrets
  secret: {secretName: {{ $name }}-inline, optional: true}
- name: existing-secrets
  secret: {secretName: {{ quote $values.existingSecret }}, optional: true}
{{- end -}}

{{- define "weft.gateway.containers" -}}
{{- $values := .root.Values -}}
{{- $image := merge (deepCopy $values.image) (dict "tag" .root.Chart.AppVersion) -}}
{{- $memlock := .gateway.memlock -}}
{{- $unlimited := or (eq $memlock "unlimited") (and (eq $memlock "auto") (ne .gateway.efa.mode "none")) -}}
{{- $port := int $values.network.port -}}
initContainers:
  # The kubelet makes host directories as root.
  - name: own-directories
    {{- include "weft.image" $image | nindent 4 }}
    command: [/usr/libexec/weft/chown, "65532:65532", /var/lib/weft, /run/weft, /regions]
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 32Mi}
    {{- include "weft.securityContext" (dict "user" 0 "capability" "CHOWN") | nindent 4 }}
    volumeMounts:
      - {name: state, mountPath: /var/lib/weft}
      - {name: sockets, mountPath: /run/weft}
      - {name: regions, mountPath: /regions}
containers:
  - name: weftd
    {{- include "weft.image" $image | nindent 4 }}
    {{- if $unlimited }}
    # Only prlimit gets the capability. weftd runs with none.
    command: [/usr/libexec/weft/prlimit, --memlock=unlimited, --, weftd]
    {{- end }}
    args: {{- include "weft.gateway.args" . | nindent 6 }}
    env:
      - name: NODE_IP
        valueFrom:
          fieldRef: {fieldPath: status.hostIP}
    ports:
      - {name: grpc, containerPort: {{ $port }}, hostPort: {{ $port }}, protocol: TCP}
      - {name: link, containerPort: {{ $port }}, hostPort: {{ $port }}, protocol: UDP}
      - {name: metrics, containerPort: {{ int $values.network.metricsPort }}, protocol: TCP}
    {{- include "weft.probes" .gateway.probeTimeoutSeconds | nindent 4 }}
    resources: {{- include "weft.gateway.resources" . | nindent 6 }}
    {{- include "weft.securityContext" (dict "user" 65532 "capability" (ternary "SYS_RESOURCE" "" $unlimited)) | nindent 4 }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: state, mountPath: /var/lib/weft}
      - {name: sockets, mountPath: /run/weft}
      - {name: regions, mountPath: /regions}
      {{- if $values.devicePlugin.enabled }}
      - {name: pods, mountPath: {{ quote $values.hostPaths.pods }}}
      {{- end }}
      # Whole directories, since the kubelet never updates a subPath.
      - {name: tls, mountPath: /etc/weft/tls, readOnly: true}
      - {name: access, mountPath: /etc/weft/access, readOnly: true}
      - {name: manifests, mountPath: /etc/weft/manifests, readOnly: true}
      - {name: inline-secrets, mountPath: /etc/weft/secrets/inline, readOnly: true}
      - {name: existing-secrets, mountPath: /etc/weft/secrets/existing, readOnly: true}
{{- end -}}

{{/* Takes the values under efa. */}}
{{- define "weft.gateway.claimSpec" -}}
devices:
  requests:
    - name: efa
      exactly:
        deviceClassName: {{ quote .deviceClassName }}
        {{- if .count }}
        allocationMode: ExactCount
        count: {{ int .count }}
        {{- else }}
        allocationMode: All
        {{- end }}
        {{- if .adminAccess }}
        adminAccess: true
        {{- end }}
{{- end -}}

{{- define "weft.gateway" -}}
{{- include "weft.gateway.check" . -}}
{{- $selector := include "weft.selector" (dict "root" .root "component" "gateway") | fromYaml -}}
{{- $_ := set $selector "weft.dev/daemonset" .suffix -}}
{{- $claim := "" -}}
{{- if eq .gateway.efa.mode "claim" -}}
{{- $spec := include "weft.gateway.claimSpec" .gateway.efa -}}
{{- /* A claim's template cannot be changed, so another request gets another name. */ -}}
{{- $claim = printf "%s-%s" .suffix (sha256sum $spec | trunc 8) }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
{{ include "weft.metadata" (dict "root" .root "component" "gateway" "suffix" $claim) }}
spec:
  spec: {{- $spec | nindent 4 }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "weft.metadata" (dict "root" .root "component" "gateway" "suffix" .suffix) }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  minReadySeconds: {{ int .gateway.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    # The old gateway drains, and lets go of its ports and directories, before the new one starts.
    rollingUpdate: {maxUnavailable: {{ toJson .gateway.maxUnavailable }}, maxSurge: 0}
  template:
    {{- include "weft.podMetadata" (dict "selector" $selector "part" .gateway) | nindent 4 }}
    spec:
      {{- if .gateway.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      terminationGracePeriodSeconds: {{ int .gateway.terminationGracePeriodSeconds }}
      {{- include "weft.podSpec" (dict "root" .root "part" .gateway) | nindent 6 }}
      {{- with $claim }}
      resourceClaims:
        - {name: efa, resourceClaimTemplateName: {{ include "weft.name" $.root }}-{{ . }}}
      {{- end }}
      {{- include "weft.gateway.containers" . | nindent 6 }}
      volumes: {{- include "weft.gateway.volumes" . | nindent 8 }}
{{- end -}}
