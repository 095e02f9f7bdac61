{{- if .Values.tls.certManager.enabled -}}
{{- $name := include "weft.name" . -}}
{{- $issuer := .Values.tls.certManager.issuerRef -}}
{{- if not $issuer -}}
{{- $issuer = dict "kind" "Issuer" "name" (print $name "-ca") -}}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "weft.metadata" (dict "root" . "component" "tls" "suffix" "self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "weft.metadata" (dict "root" . "component" "tls" "suffix" "ca") }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  # A new key would part the gateways that have the new CA from those that have the old.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "weft.metadata" (dict "root" . "component" "tls" "suffix" "ca") }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "weft.metadata" (dict "root" . "component" "tls" "suffix" "gateway") }}
spec:
  secretName: {{ quote .Values.tls.secretName }}
  dnsNames:
    - {{ quote .Values.tls.peerName }}
    - {{ printf "%s.%s.svc" $name .Release.Namespace | quote }}
  usages: [digital signature, server auth, client auth]
  duration: {{ quote .Values.tls.certManager.duration }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
