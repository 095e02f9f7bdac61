apiVersion: v1
kind: Service
{{ include "weft.metadata" (dict "root" . "component" "gateway" "suffix" "") }}
spec:
  clusterIP: None
  # So that `weftctl --gateways` reports a gateway that is down, and does not pass over it.
  publishNotReadyAddresses: true
  selector: {{- include "weft.selector" (dict "root" . "component" "gateway") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ int .Values.network.port }}, targetPort: grpc, protocol: TCP}
