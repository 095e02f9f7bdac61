# Rendered from deploy/chart by `./dev manifests`. docs/kubernetes.md says what to change in your copy.
apiVersion: v1
kind: Namespace
metadata:
  name: weft
  labels:
    # For hostNetwork and hostPath. No container is privileged.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: Secret
metadata:
  name: "weft-inline"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
data:
  {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "weft-access"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
data:
  access.json: |-
    {
      "users": [],
      "version": 1
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "weft-manifests"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
data:
  fabrics.json: '[]'
---
apiVersion: v1
kind: Service
metadata:
  name: "weft"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  # So that `weftctl --gateways` reports a gateway that is down, and does not pass over it.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weft
    app.kubernetes.io/instance: "weft"
    app.kubernetes.io/component: gateway
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "weft-device-plugin"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: device-plugin
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: device-plugin
      app.kubernetes.io/instance: weft
      app.kubernetes.io/name: weft
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: device-plugin
        app.kubernetes.io/instance: weft
        app.kubernetes.io/name: weft
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: device-plugin
          image: "weft:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - device-plugin
            - --kubelet-dir=/var/lib/kubelet
            - "--pod-dir=/var/lib/weft-pods"
            - "--resource-name=weft.dev/socket"
            - --slots=256
            - --metrics-listen=0.0.0.0:9472
          ports:
            - {name: metrics, containerPort: 9472, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          # The kubelet's sockets belong to root.
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # The plugin tells the kubelet paths in it, so it has the host's name for it.
            - {name: pods, mountPath: "/var/lib/weft-pods"}
      volumes:
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: pods
          hostPath: {path: "/var/lib/weft-pods", type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "weft-gateway"
  namespace: "weft"
  labels:
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: weft
    app.kubernetes.io/name: weft
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: gateway
      app.kubernetes.io/instance: weft
      app.kubernetes.io/name: weft
      weft.dev/daemonset: gateway
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    # The old gateway drains, and lets go of its ports and directories, before the new one starts.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
        app.kubernetes.io/instance: weft
        app.kubernetes.io/name: weft
        weft.dev/daemonset: gateway
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        # The kubelet makes host directories as root.
        - name: own-directories
          image: "weft:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/libexec/weft/chown, "65532:65532", /var/lib/weft, /run/weft, /regions]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/weft}
            - {name: sockets, mountPath: /run/weft}
            - {name: regions, mountPath: /regions}
      containers:
        - name: weftd
          image: "weft:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=0.0.0.0:7470
            - --advertise=$(NODE_IP):7470
            - "--allow-peer=10.0.0.0/8:7470"
            - "--allow-peer=172.16.0.0/12:7470"
            - "--allow-peer=192.168.0.0/16:7470"
            - --metrics-listen=0.0.0.0:9470
            - --tls-cert=/etc/weft/tls/tls.crt
            - --tls-key=/etc/weft/tls/tls.key
            - --tls-ca=/etc/weft/tls/ca.crt
            - "--tls-peer-name=weft-gateway"
            - --access-file=/etc/weft/access/access.json
            - --manifest-dir=/etc/weft/manifests
            - --state-dir=/var/lib/weft
            - --socket=/run/weft/weft.sock
            - --region-dir=/regions
            - "--pod-dir=/var/lib/weft-pods"
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: grpc, containerPort: 7470, hostPort: 7470, protocol: TCP}
            - {name: link, containerPort: 7470, hostPort: 7470, protocol: UDP}
            - {name: metrics, containerPort: 9470, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: "1"
              memory: 4Gi
          securityContext:
            runAsUser: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/weft}
            - {name: sockets, mountPath: /run/weft}
            - {name: regions, mountPath: /regions}
            - {name: pods, mountPath: "/var/lib/weft-pods"}
            # Whole directories, since the kubelet never updates a subPath.
            - {name: tls, mountPath: /etc/weft/tls, readOnly: true}
            - {name: access, mountPath: /etc/weft/access, readOnly: true}
            - {name: manifests, mountPath: /etc/weft/manifests, readOnly: true}
            - {name: inline-secrets, mountPath: /etc/weft/secrets/inline, readOnly: true}
            - {name: existing-secrets, mountPath: /etc/weft/secrets/existing, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: "/var/lib/weft", type: DirectoryOrCreate}
        - name: sockets
          hostPath: {path: "/run/weft", type: DirectoryOrCreate}
        - name: regions
          hostPath: {path: "/dev/shm/weft", type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: "/var/lib/weft-pods", type: DirectoryOrCreate}
        - name: tls
          secret: {secretName: "weft-tls"}
        - name: access
          configMap: {name: weft-access}
        - name: manifests
          configMap: {name: weft-manifests}
        - name: inline-secrets
          secret: {secretName: weft-inline, optional: true}
        - name: existing-secrets
          secret: {secretName: "weft-secrets", optional: true}
