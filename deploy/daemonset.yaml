# One gateway on each node. Push the image of deploy/Containerfile to your registry and name it in
# both `image` fields. docs/gateway.md explains the rest.
#
# It needs the Secret weft-tls and the ConfigMap weft-access, and your nodes' network in --allow-peer.
# The metrics port is plain HTTP on the node's network, where network policies do not apply.
apiVersion: v1
kind: Namespace
metadata:
  name: weft
  labels:
    # For hostNetwork and hostPath. No container is privileged.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weftd
  namespace: weft
  labels:
    app.kubernetes.io/name: weftd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weftd
  updateStrategy:
    type: RollingUpdate
    # The old gateway must let go of its ports and directories before the new one starts.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weftd
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9470"
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet creates host directories as root.
        - name: own-directories
          image: weft:0.1.0
          command: [chown, "65532:65532", /var/lib/weft, /run/weft, /regions]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/weft}
            - {name: sockets, mountPath: /run/weft}
            - {name: regions, mountPath: /regions}
      containers:
        - name: weftd
          image: weft:0.1.0
          args:
            - --tls-cert=/etc/weft/tls/tls.crt
            - --tls-key=/etc/weft/tls/tls.key
            - --tls-ca=/etc/weft/tls/ca.crt
            - --access-file=/etc/weft/access/access.yaml
            - --allow-peer=10.0.0.0/8:7470
            - --insecure-metrics
            - --state-dir=/var/lib/weft
            - --socket=/run/weft/weft.sock
            - --region-dir=/regions
            - --region-budget=4GiB
            # On an IPv6 cluster, write [::] for 0.0.0.0.
            - --listen=0.0.0.0:7470
            - --metrics-listen=0.0.0.0:9470
            - --advertise=$(NODE_IP)
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: grpc, containerPort: 7470, protocol: TCP}
            - {name: link, containerPort: 7470, protocol: UDP}
            - {name: metrics, containerPort: 9470, protocol: TCP}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            # No CPU limit: throttling the poller stalls every tenant. The memory limit must stay
            # above --region-budget.
            requests: {cpu: "1", memory: 5Gi}
            limits: {memory: 5Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/weft}
            - {name: sockets, mountPath: /run/weft}
            - {name: regions, mountPath: /regions}
            # Whole directories, since the kubelet never updates a subPath.
            - {name: tls, mountPath: /etc/weft/tls, readOnly: true}
            - {name: access, mountPath: /etc/weft/access, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: weft-tls}
        - name: access
          configMap: {name: weft-access}
        - name: state
          hostPath: {path: /var/lib/weft, type: DirectoryOrCreate}
        - name: sockets
          hostPath: {path: /run/weft, type: DirectoryOrCreate}
        - name: regions
          hostPath: {path: /dev/shm/weft, type: DirectoryOrCreate}
