#!/usr/bin/env bash
# Runs a command in new namespaces of every kind but users', and in a cgroup of its own. It has
# loopback and nothing else, and all that it started or mounted ends with it.
set -euo pipefail

if [[ $$ == 1 ]]; then
    ip link set lo up
    # The kubelet refuses a loopback address for its node. This one is reserved for documentation.
    ip address add 192.0.2.1/32 dev lo
    mount -t tmpfs tmpfs /run
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # The tests are not the first process, which has to reap what containerd leaves behind.
    "$@"
    exit
fi

own=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)
group=$(mktemp -d "$own/drover-tests.XXXXXX")
trap 'find "$group" -depth -type d -delete' EXIT
(
    echo "$BASHPID" >"$group/cgroup.procs"
    exec unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc "$0" "$@"
)
