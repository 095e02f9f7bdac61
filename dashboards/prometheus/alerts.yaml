# Weft's alerts. docs/runbook.md has a section for each, and alerts_test.yaml its cases.
# The gateways' targets must have the labels job="weft" and `node`.
#
# Each rule groups by a few labels, so that replacing a gateway's pod does not start it anew.
# `namespace` stays, because the Prometheus Operator routes alerts by it.
groups:
  - name: weft
    rules:
      - alert: WeftGatewayDown
        expr: max by (namespace, node) (up{job="weft"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The gateway on {{ $labels.node }} does not answer scrapes.
          runbook: docs/runbook.md#weftgatewaydown

      - alert: WeftNoGateways
        expr: absent(up{job="weft"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus knows of no gateway, so no other alert of Weft's can fire.
          runbook: docs/runbook.md#weftnogateways

      # Not critical, because a tenant can raise it with a stale address.
      - alert: WeftPeerUnreachable
        expr: max by (namespace, node, fabric, peer) (weft_peer_unreachable{job="weft"}) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} cannot reach {{ $labels.peer }} in fabric {{ $labels.fabric }}."
          runbook: docs/runbook.md#weftpeerunreachable

      - alert: WeftTransportFallback
        expr: sum by (namespace, node, fabric, transport) (weft_peer_fallback{job="weft"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Fabric {{ $labels.fabric }} on {{ $labels.node }} fell back to {{ $labels.transport }}
            for {{ $value }} of its peers.
          runbook: docs/runbook.md#wefttransportfallback

      # The floor keeps a lost heartbeat on an idle connection from counting.
      - alert: WeftRetransmissions
        expr: |
          sum by (namespace, node, peer) (rate(weft_peer_retransmissions_total{job="weft"}[5m]))
            / (sum by (namespace, node, peer) (rate(weft_peer_packets_total{job="weft", direction="sent"}[5m])) > 10)
            > 0.02
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.node }} sends {{ $value | humanizePercentage }} of its datagrams to
            {{ $labels.peer }} again.
          runbook: docs/runbook.md#weftretransmissions

      - alert: WeftDeviceRetransmissions
        expr: |
          sum by (namespace, node, device) (rate(weft_device_hardware_total{job="weft", counter="retrans_pkts"}[5m]))
            / (sum by (namespace, node, device) (rate(weft_device_hardware_total{job="weft", counter="tx_pkts"}[5m])) > 10)
            > 0.02
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.device }} on {{ $labels.node }} sends {{ $value | humanizePercentage }} of its
            packets again.
          runbook: docs/runbook.md#weftdeviceretransmissions

      # A tenant that waits at a rate cap of its own is left out, since the cap is meant to do that.
      - alert: WeftLongRoundTrips
        expr: |
          histogram_quantile(0.9,
            sum by (le, namespace, node, fabric, domain) (rate(weft_domain_round_trip_seconds_bucket{job="weft"}[5m]))
          ) > 0.05
            unless on (node, fabric, domain) rate(weft_domain_throttled_seconds_total{job="weft"}[5m]) >= 0.05
            unless on (node, fabric) rate(weft_fabric_throttled_seconds_total{job="weft"}[5m]) >= 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A tenth of the round trips of {{ $labels.fabric }}/{{ $labels.domain }} on {{ $labels.node }}
            take over {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#weftlongroundtrips

      - alert: WeftQuotaNearlyUsed
        expr: |
          max by (namespace, node, fabric, domain, resource) (
            weft_fabric_quota_used_ratio{job="weft"} or weft_domain_quota_used_ratio{job="weft"}
          ) >= 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.fabric }}{{ with $labels.domain }}/{{ . }}{{ end }} uses
            {{ $value | humanizePercentage }} of its quota of {{ $labels.resource }} on {{ $labels.node }}.
          runbook: docs/runbook.md#weftquotanearlyused

      # Here `namespace` and `pod` are the sender's.
      - alert: WeftReceiverStuck
        expr: |
          max by (namespace, pod, node, fabric, domain, endpoint, receiver) (
            weft_endpoint_stalled_seconds{job="weft"}
          ) > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.fabric }}/{{ $labels.domain }}/{{ $labels.endpoint }} on {{ $labels.node }} has
            waited {{ $value | humanizeDuration }} for {{ $labels.receiver }}.
          runbook: docs/runbook.md#weftreceiverstuck

      - alert: WeftPollerSaturated
        expr: max by (namespace, node) (rate(weft_poller_seconds_total{job="weft", state="busy"}[5m])) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A poller on {{ $labels.node }} works {{ $value | humanizePercentage }} of the time.
          runbook: docs/runbook.md#weftpollersaturated

      # Short enough that a certificate of a month, renewed with a third of it left, never gets here.
      - alert: WeftCertificateExpiring
        expr: |
          min by (namespace, node, certificate) (weft_certificate_expiry_timestamp_seconds{job="weft"})
            - time() < 7 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate on {{ $labels.node }}
            {{ if gt $value 0.0 }}expires in {{ $value | humanizeDuration }}{{ else }}has expired{{ end }}.
          runbook: docs/runbook.md#weftcertificateexpiring

      # The kubelet updates a ConfigMap and its Secrets at different moments.
      - alert: WeftDesiredStateNotApplied
        expr: max by (namespace, node) (weft_desired_state_failing{job="weft"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The gateway on {{ $labels.node }} cannot apply its manifests.
          runbook: docs/runbook.md#weftdesiredstatenotapplied

      - alert: WeftDeletionPending
        expr: max by (namespace, node) (weft_desired_state_pending_deletions{job="weft"}) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Programs on {{ $labels.node }} still use what the manifests no longer name.
          runbook: docs/runbook.md#weftdeletionpending

      - alert: WeftStoreLostChanges
        expr: |
          max by (namespace, node) (weft_store_went_back{job="weft"}) == 1
            or max by (namespace, node) (weft_set_aside_files{job="weft", reason="unknown"}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The store of the gateway on {{ $labels.node }} lacks acknowledged changes.
          runbook: docs/runbook.md#weftstorelostchanges
