apiVersion: v2
name: weft
description: A fabric gateway on each node, for messages, remote memory access and atomics between pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
