#!/usr/bin/env bash
# Prints deploy/weft.yaml: the chart with its default values. Needs helm.
set -euo pipefail
cd "$(dirname "$0")"

cat <<'TEXT'
# Rendered from deploy/chart by `./dev manifests`. docs/kubernetes.md says what to change in your copy.
apiVersion: v1
kind: Namespace
metadata:
  name: weft
  labels:
    # For hostNetwork and hostPath. No container is privileged.
    pod-security.kubernetes.io/enforce: privileged
TEXT
KUBECONFIG=/dev/null helm template weft chart --namespace weft | sed '/^# Source: /d; /^$/d'
