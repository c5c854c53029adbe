#!/bin/sh
# Stands in for the image's. It leaves the kubeconfig, and the sandbox plays the kubelet.
set -eu
[ "$1" = sandbox ]
install -D -m 600 /etc/eks/kubeconfig /var/lib/kubelet/kubeconfig
echo Joiner=bootstrap.sh >>/run/facts
