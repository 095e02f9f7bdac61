# promtool test rules dashboards/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: A gateway that stays down, across a replacement of its pod
    interval: 1m
    input_series:
      - series: up{job="weft", node="a", namespace="weft", pod="old"}
        values: 1 1 0 0 stale
      - series: up{job="weft", node="a", namespace="weft", pod="new"}
        values: _ _ _ _ 0 0 0 1 1
      # A rolling update, and somebody else's target.
      - series: up{job="weft", node="b"}
        values: 1 1 1 1 0 1 1 1 1
      - series: up{job="other", node="c"}
        values: 0x8
    alert_rule_test:
      - {alertname: WeftGatewayDown, eval_time: 3m, exp_alerts: []}
      - alertname: WeftGatewayDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: weft, node: a}
            exp_annotations:
              summary: The gateway on a does not answer scrapes.
              runbook: docs/runbook.md#weftgatewaydown
      - {alertname: WeftGatewayDown, eval_time: 7m, exp_alerts: []}

  - name: The last target goes
    interval: 1m
    input_series:
      - series: up{job="weft", node="a"}
        values: 0x15 stale
    alert_rule_test:
      - {alertname: WeftNoGateways, eval_time: 15m, exp_alerts: []}
      - {alertname: WeftNoGateways, eval_time: 25m, exp_alerts: []}
      - alertname: WeftNoGateways
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical, job: weft}
            exp_annotations:
              summary: Prometheus knows of no gateway, so no other alert of Weft's can fire.
              runbook: docs/runbook.md#weftnogateways

  - name: A peer that was given up on
    interval: 1m
    input_series:
      - series: weft_peer_unreachable{job="weft", node="a", fabric="ml", peer="192.0.2.2:7470"}
        values: 0 1 1 1 1 0
      # One that is down and that nobody needs.
      - series: weft_peer_up{job="weft", node="a", fabric="ml", peer="192.0.2.3:7470"}
        values: 0x5
      - series: weft_peer_unreachable{job="weft", node="a", fabric="ml", peer="192.0.2.3:7470"}
        values: 0x5
    alert_rule_test:
      - {alertname: WeftPeerUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: WeftPeerUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, fabric: ml, peer: "192.0.2.2:7470"}
            exp_annotations:
              summary: a cannot reach 192.0.2.2:7470 in fabric ml.
              runbook: docs/runbook.md#weftpeerunreachable
      - {alertname: WeftPeerUnreachable, eval_time: 5m, exp_alerts: []}

  - name: Fallbacks make one alert for a node and a fabric
    interval: 1m
    input_series:
      - series: weft_peer_fallback{job="weft", node="a", fabric="ml", peer="p", transport="udp"}
        values: 1x10
      - series: weft_peer_fallback{job="weft", node="a", fabric="ml", peer="q", transport="udp"}
        values: 1x10
      # UDP by choice, and a fallback that ends.
      - series: weft_peer_fallback{job="weft", node="b", fabric="ml", peer="p", transport="udp"}
        values: 0x10
      - series: weft_peer_fallback{job="weft", node="c", fabric="ml", peer="p", transport="udp"}
        values: 1x3 0x6
    alert_rule_test:
      - {alertname: WeftTransportFallback, eval_time: 4m, exp_alerts: []}
      - alertname: WeftTransportFallback
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, fabric: ml, transport: udp}
            exp_annotations:
              summary: Fabric ml on a fell back to udp for 2 of its peers.
              runbook: docs/runbook.md#wefttransportfallback

  - name: Loss counts on a busy connection, above 2%
    interval: 1m
    input_series:
      - series: weft_peer_retransmissions_total{job="weft", node="a", peer="lossy"}
        values: 0+3000x20
      - series: weft_peer_packets_total{job="weft", node="a", peer="lossy", direction="sent"}
        values: 0+60000x20
      - series: weft_peer_packets_total{job="weft", node="a", peer="lossy", direction="received"}
        values: 0+600000x20
      - series: weft_peer_retransmissions_total{job="weft", node="a", peer="fair"}
        values: 0+600x20
      - series: weft_peer_packets_total{job="weft", node="a", peer="fair", direction="sent"}
        values: 0+60000x20
      - series: weft_peer_retransmissions_total{job="weft", node="a", peer="idle"}
        values: 0+30x20
      - series: weft_peer_packets_total{job="weft", node="a", peer="idle", direction="sent"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: WeftRetransmissions, eval_time: 10m, exp_alerts: []}
      - alertname: WeftRetransmissions
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, peer: lossy}
            exp_annotations:
              summary: a sends 5% of its datagrams to lossy again.
              runbook: docs/runbook.md#weftretransmissions

  - name: The same for a device
    interval: 1m
    input_series:
      - series: weft_device_hardware_total{job="weft", node="a", device="lossy", counter="retrans_pkts"}
        values: 0+3000x20
      - series: weft_device_hardware_total{job="weft", node="a", device="lossy", counter="tx_pkts"}
        values: 0+60000x20
      - series: weft_device_hardware_total{job="weft", node="a", device="fair", counter="retrans_pkts"}
        values: 0+600x20
      - series: weft_device_hardware_total{job="weft", node="a", device="fair", counter="tx_pkts"}
        values: 0+60000x20
      - series: weft_device_hardware_total{job="weft", node="a", device="idle", counter="retrans_pkts"}
        values: 0+30x20
      - series: weft_device_hardware_total{job="weft", node="a", device="idle", counter="tx_pkts"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: WeftDeviceRetransmissions, eval_time: 10m, exp_alerts: []}
      - alertname: WeftDeviceRetransmissions
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device: lossy}
            exp_annotations:
              summary: lossy on a sends 5% of its packets again.
              runbook: docs/runbook.md#weftdeviceretransmissions

  - name: Quotas of fabrics and of domains
    interval: 1m
    input_series:
      - series: weft_fabric_quota_used_ratio{job="weft", node="a", fabric="ml", resource="endpoints"}
        values: 0.9+0x12
      - series: weft_domain_quota_used_ratio{job="weft", node="a", fabric="ml", domain="train", resource="endpoints"}
        values: 1+0x12
      - series: weft_domain_quota_used_ratio{job="weft", node="a", fabric="ml", domain="serve", resource="endpoints"}
        values: 0.89+0x12
    alert_rule_test:
      - {alertname: WeftQuotaNearlyUsed, eval_time: 9m, exp_alerts: []}
      - alertname: WeftQuotaNearlyUsed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, fabric: ml, resource: endpoints}
            exp_annotations:
              summary: ml uses 90% of its quota of endpoints on a.
              runbook: docs/runbook.md#weftquotanearlyused
          - exp_labels: {severity: warning, node: a, fabric: ml, domain: train, resource: endpoints}
            exp_annotations:
              summary: ml/train uses 100% of its quota of endpoints on a.
              runbook: docs/runbook.md#weftquotanearlyused

  - name: A receiver that takes nothing, and one that is only slow
    interval: 1m
    input_series:
      - series: weft_endpoint_stalled_seconds{job="weft", node="a", namespace="team", pod="p", fabric="ml", domain="d", endpoint="e", receiver="ml/d/sink"}
        values: 0+60x8 stale
      - series: weft_endpoint_stalled_seconds{job="weft", node="a", namespace="team", pod="p", fabric="ml", domain="d", endpoint="patient", receiver="ml/d/sink"}
        values: 60+60x3 60+60x3 60+60x3
    alert_rule_test:
      - {alertname: WeftReceiverStuck, eval_time: 6m, exp_alerts: []}
      - alertname: WeftReceiverStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: p, node: a, fabric: ml, domain: d, endpoint: e, receiver: ml/d/sink}
            exp_annotations:
              summary: ml/d/e on a has waited 7m 0s for ml/d/sink.
              runbook: docs/runbook.md#weftreceiverstuck
      - {alertname: WeftReceiverStuck, eval_time: 9m, exp_alerts: []}

  - name: Work counts, and spinning does not
    interval: 1m
    input_series:
      - series: weft_poller_seconds_total{job="weft", node="a", poller="0", state="busy"}
        values: 0+57x25
      - series: weft_poller_seconds_total{job="weft", node="a", poller="1", state="busy"}
        values: 0+3x25
      - series: weft_poller_seconds_total{job="weft", node="b", state="busy"}
        values: 0+3x25
      - series: weft_poller_seconds_total{job="weft", node="b", state="spinning"}
        values: 0+57x25
    alert_rule_test:
      - {alertname: WeftPollerSaturated, eval_time: 15m, exp_alerts: []}
      - alertname: WeftPollerSaturated
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A poller on a works 95% of the time.
              runbook: docs/runbook.md#weftpollersaturated

  - name: Certificates that are about to expire, have expired and are renewed
    interval: 1m
    input_series:
      - series: weft_certificate_expiry_timestamp_seconds{job="weft", node="a", certificate="gateway"}
        values: 87000+0x10 8000000
      - series: weft_certificate_expiry_timestamp_seconds{job="weft", node="a", certificate="ca"}
        values: 700000+0x11
      - series: weft_certificate_expiry_timestamp_seconds{job="weft", node="b", certificate="ca"}
        values: 60+0x10 8000000
    alert_rule_test:
      - {alertname: WeftCertificateExpiring, eval_time: 9m, exp_alerts: []}
      - alertname: WeftCertificateExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, certificate: gateway}
            exp_annotations:
              summary: The gateway certificate on a expires in 1d 0h 0m 0s.
              runbook: docs/runbook.md#weftcertificateexpiring
          - exp_labels: {severity: warning, node: b, certificate: ca}
            exp_annotations:
              summary: The ca certificate on b has expired.
              runbook: docs/runbook.md#weftcertificateexpiring
      - {alertname: WeftCertificateExpiring, eval_time: 11m, exp_alerts: []}

  - name: A bad manifest, and a Secret that comes late
    interval: 1m
    input_series:
      - series: weft_desired_state_failing{job="weft", node="a"}
        values: 0 1x5 0
      - series: weft_desired_state_failing{job="weft", node="b"}
        values: 0 1 1 0x5
    alert_rule_test:
      - {alertname: WeftDesiredStateNotApplied, eval_time: 5m, exp_alerts: []}
      - alertname: WeftDesiredStateNotApplied
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The gateway on a cannot apply its manifests.
              runbook: docs/runbook.md#weftdesiredstatenotapplied
      - {alertname: WeftDesiredStateNotApplied, eval_time: 7m, exp_alerts: []}

  - name: A removed domain that stays in use, and one that drains
    interval: 1m
    input_series:
      - series: weft_desired_state_pending_deletions{job="weft", node="a"}
        values: 1x60
      - series: weft_desired_state_pending_deletions{job="weft", node="b"}
        values: 1x30 0x30
    alert_rule_test:
      - {alertname: WeftDeletionPending, eval_time: 59m, exp_alerts: []}
      - alertname: WeftDeletionPending
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: Programs on a still use what the manifests no longer name.
              runbook: docs/runbook.md#weftdeletionpending

  - name: Unknown files, a store that went back, and bytes that only left the manifests
    interval: 1m
    input_series:
      - series: weft_set_aside_files{job="weft", node="a", reason="unknown"}
        values: 2 2 0
      - series: weft_store_went_back{job="weft", node="b"}
        values: 1 1 0
      - series: weft_set_aside_files{job="weft", node="c", reason="undeclared"}
        values: 1 1 1
    alert_rule_test:
      - alertname: WeftStoreLostChanges
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The store of the gateway on a lacks acknowledged changes.
              runbook: docs/runbook.md#weftstorelostchanges
          - exp_labels: {severity: warning, node: b}
            exp_annotations:
              summary: The store of the gateway on b lacks acknowledged changes.
              runbook: docs/runbook.md#weftstorelostchanges
      - {alertname: WeftStoreLostChanges, eval_time: 2m, exp_alerts: []}

  - name: Long round trips, short ones, and long ones behind a domain's and a fabric's own cap
    interval: 1m
    input_series:
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="a", fabric="ml", domain="serve", le="0.001"}
        values: 0x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="a", fabric="ml", domain="serve", le="0.101"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="a", fabric="ml", domain="serve", le="+Inf"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="b", fabric="ml", domain="serve", le="0.001"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="b", fabric="ml", domain="serve", le="0.101"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="b", fabric="ml", domain="serve", le="+Inf"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="c", fabric="ml", domain="serve", le="0.001"}
        values: 0x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="c", fabric="ml", domain="serve", le="0.101"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="c", fabric="ml", domain="serve", le="+Inf"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="d", fabric="ml", domain="serve", le="0.001"}
        values: 0x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="d", fabric="ml", domain="serve", le="0.101"}
        values: 0+600x20
      - series: weft_domain_round_trip_seconds_bucket{job="weft", node="d", fabric="ml", domain="serve", le="+Inf"}
        values: 0+600x20
      - series: weft_domain_throttled_seconds_total{job="weft", node="c", fabric="ml", domain="serve", direction="sent"}
        values: 0+50x20
      - series: weft_fabric_throttled_seconds_total{job="weft", node="d", fabric="ml", direction="sent"}
        values: 0+50x20
    alert_rule_test:
      - {alertname: WeftLongRoundTrips, eval_time: 9m, exp_alerts: []}
      - alertname: WeftLongRoundTrips
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, fabric: ml, domain: serve}
            exp_annotations:
              summary: A tenth of the round trips of ml/serve on a take over 91ms.
              runbook: docs/runbook.md#weftlongroundtrips
