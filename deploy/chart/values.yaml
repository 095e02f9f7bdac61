# docs/kubernetes.md explains these.

# The image of deploy/Containerfile, in your registry.
image:
  repository: weft
  tag: ""  # The chart's appVersion, unless given.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

network:
  # The nodes' networks. A gateway dials nothing else, and only on `port`.
  nodes: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
  # Set this if the nodes' first addresses are IPv6.
  ipv6: false
  # gRPC over TCP, and the link over UDP.
  port: 7470
  # The probes, which are open, and /metrics, which needs HTTPS and a viewer's token.
  metricsPort: 9470

tls:
  # Has tls.crt, tls.key and ca.crt. You make it, or cert-manager does.
  secretName: weft-tls
  # The DNS name that makes a certificate a gateway's.
  peerName: weft-gateway
  certManager:
    enabled: false
    # Without one, the chart makes a CA that serves Weft alone.
    issuerRef: {}
    duration: 2160h

# Changes to users, fabrics and their secrets reach the running gateways, and restart nothing.

# - {name: alice, role: admin, commonName: alice@example.com}
# - {name: ml-pipeline, role: owner, fabric: ml, tokenSha256: 6f1c...}
users: []

# ml:
#   secretKey: ml               # A key of existingSecret. Or give the text itself, as `secret`.
#   quota: {maxRegisteredBytes: 1Gi}
#   domains:
#     train:
#       tokenKey: ml-train      # Likewise, or `token`.
fabrics: {}

# Your Secret, whose keys secretKey and tokenKey name. It may be made at any time.
existingSecret: weft-secrets

gateway:
  # No CPU limit: throttling the poller stalls every tenant.
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
  # The most that provisioned regions may take. Half of the memory limit, unless given.
  regionBudget: ""
  efa:
    # none, devicePlugin or claim.
    mode: none
    # How many devices. With a claim, 0 takes all of the node's.
    count: 1
    resourceName: vpc.amazonaws.com/efa
    deviceClassName: efa.networking.k8s.aws
    # Claims the devices without taking them from other pods.
    adminAccess: false
  # Keeps retained regions on huge pages, if `amount` is given.
  hugePages:
    amount: ""
    pageSize: 2Mi
    hostPath: /dev/hugepages/weft
  # inherit keeps the container runtime's limit on locked memory, and unlimited lifts it.
  # auto is unlimited with EFA, and inherit without.
  memlock: auto
  # With false, the gateway is reached through a host port, for DRA drivers that refuse the host's network.
  hostNetwork: true
  # weftd's settings in camel case, such as pollers, spin, mtu and logLevel.
  settings: {}
  extraArgs: []
  # How many nodes an upgrade takes at once, and how long each new gateway is ready before the next.
  maxUnavailable: 1
  minReadySeconds: 10
  terminationGracePeriodSeconds: 60
  probeTimeoutSeconds: 5
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  # As in a node affinity's matchExpressions. All must hold.
  nodeRequirements: []
  tolerations: [{operator: Exists}]
  podLabels: {}
  podAnnotations: {}

# Nodes that differ from the rest. Each pool has a DaemonSet, with its `gateway` merged over the one
# above. A node belongs to the first pool that it matches, in the order of their names.
#
# p5:
#   label: node.kubernetes.io/instance-type
#   values: [p5.48xlarge]
#   gateway:
#     efa: {mode: devicePlugin, count: 32}
pools: {}

# Pods that are admitted while the plugin restarts fail. So it has an image of its own, which follows
# neither `image` nor the chart's version.
devicePlugin:
  enabled: true
  image:
    repository: weft
    tag: 0.1.0
    digest: ""
    pullPolicy: IfNotPresent
  resourceName: weft.dev/socket
  # How many containers on a node may ask for the resource.
  slots: 256
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  probeTimeoutSeconds: 5
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  nodeRequirements: []
  tolerations: [{operator: Exists}]
  podLabels: {}
  podAnnotations: {}

hostPaths:
  # These two must be on a disk.
  state: /var/lib/weft
  pods: /var/lib/weft-pods
  # Retained regions, on tmpfs.
  regions: /dev/shm/weft
  # Has weft.sock, for programs that run on the node itself.
  sockets: /run/weft
  kubelet: /var/lib/kubelet

# The first two need the Prometheus Operator, whose selectors the labels must match.
podMonitor:
  enabled: false
  interval: 15s
  # Your Secret, whose key `token` is that of a viewer in `users`. Without it the chart makes both.
  # Give one if the chart is rendered without the cluster, or each rendering has a new token.
  tokenSecret: ""
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for each dashboard, labelled for Grafana's sidecar.
dashboards:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}
