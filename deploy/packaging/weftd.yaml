# The gateway's settings, which /usr/share/doc/weft/reference/weftd.md lists.
# As installed, it listens only on loopback, and only root can provision it. After a change:
#   weftd --config /etc/weft/weftd.yaml --check && systemctl restart weftd

# Made when the package was installed, for this node alone. Gateways that are to reach each other
# need certificates of one authority: see /usr/share/doc/weft/security.md.
tls-cert: pki/gateway/tls.crt
tls-key: pki/gateway/tls.key
tls-ca: pki/gateway/ca.crt
access-file: pki/gateway/access.yaml

manifest-dir: manifests

listen: 127.0.0.1:7470
metrics-listen: 127.0.0.1:9470

# To join other nodes, listen on 0.0.0.0:7470 and add:
# advertise: 10.0.0.5
# allow-peer: 10.0.0.0/16:7470
