apiVersion: v2
name: drover
description: Runs the EC2 nodes of a Kubernetes cluster, from launch to termination
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
