apiVersion: v2
name: drover-agent
description: drover's standalone agent as a DaemonSet, for nodes that cannot take its package
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
