#!/usr/bin/env bash
# Runs an aarch64 program under QEMU, and those that it starts too, as the GPU probe runs itself.
# QEMU is registered only in a user namespace of its own, which takes Linux 6.7.
set -euo pipefail

elf='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
RULE=":aarch64:M::$elf:$mask:$(command -v qemu-aarch64):"
export RULE QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
# shellcheck disable=SC2016  # The inner shell expands these.
exec unshare --map-root-user --mount bash -ec '
    mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
    echo "$RULE" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' bash "$@"
