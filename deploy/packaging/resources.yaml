# The gateway keeps its resources as the manifests in this directory declare them: see
# /usr/share/doc/weft/operating.md. The empty list below declares none. Put your own in its
# place, such as:
#
# - {kind: Fabric, name: ml, secret_file: /etc/weft/ml.secret}
# - {kind: Domain, name: ml/train, user_ids: [1000]}
[]
