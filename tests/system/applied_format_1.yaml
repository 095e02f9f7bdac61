version: 1
digest: dd36ea147eea7720
time: "2026-12-30T00:27:17.311664309Z"
---
- kind: Fabric
  name: fabrics/ml
  labels: {}
  secret: "a secret of the fabric"
  secret_set: false
  transport_policy: shm,udp
  peer_timeout: "90s"
  max_unexpected_bytes: 0
  max_unexpected_messages: 0
  quota:
    max_endpoints: 16
    max_registered_bytes: 1073741824
    max_channel_bytes: 0
    max_unexpected_bytes: 0
    max_bytes_per_second: 0
    max_transfers: 0
  inline_threshold_bytes: 0
  preposted_buffers: 0
  buffer_groups: 0
  weight: 300
  profile: false
- kind: Domain
  name: fabrics/ml/domains/train
  labels:
    team: vision
  token: a-token-of-the-domain
  token_set: false
  user_ids: []
  weight: 0
- kind: Endpoint
  name: fabrics/ml/domains/train/endpoints/rank0
  labels: {}
  capabilities: []
  send_queue_size: 0
  receive_queue_size: 0
  ephemeral: false
- kind: Region
  name: fabrics/ml/domains/train/regions/weights
  labels: {}
  size_bytes: 65536
  retain: true
  ephemeral: false
