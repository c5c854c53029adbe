#!/usr/bin/env bash
# Installs what the boot test needs: QEMU, and a small Debian with systemd and cloud-init for it to boot.
set -euo pipefail

if [[ $EUID != 0 || $(uname -m) != x86_64 ]]; then
    echo "this test needs root, on Debian 12 for x86_64: it builds a system and boots it in namespaces" >&2
    exit 1
fi
"$(dirname "$0")/../packaging/apt_install.sh" binutils debootstrap e2fsprogs iproute2 rpm

# Unpacked and not installed, as it conflicts with a qemu-utils of another version. apt adds the
# libraries that this machine lacks.
folder=$DROVER_CACHE_DIR/tools/qemu
if [[ ! -e $folder/installed ]]; then
    rm -rf "$folder"
    mkdir -p "$folder/downloads/partial"
    apt-get update -qq || true
    apt-get install -y -qq --download-only --reinstall --no-install-recommends \
        -o APT::Sandbox::User=root -o Dir::Cache::Archives="$folder/downloads" \
        qemu-system-x86 qemu-system-common qemu-system-data seabios >/dev/null
    for package in "$folder"/downloads/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
    rm -r "$folder/downloads"
    touch "$folder/installed"
fi

folder=$DROVER_CACHE_DIR/tools/guest
# debootstrap does not follow the virtual package by which cloud-init needs python3-cffi-backend.
contents=systemd,systemd-sysv,udev,dbus,cloud-init,python3-cffi-backend,ca-certificates,curl,iproute2,linux-image-cloud-amd64
if [[ $(cat "$folder/installed" 2>/dev/null) != "$contents" ]]; then
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    echo "making a Debian system in $folder, which takes some minutes" >&2
    # It mounts /proc and /sys in the new system, and must not leave them there if it is killed.
    unshare --mount debootstrap --variant=minbase --include="$contents" bookworm "$folder/root" >"$folder/log" ||
        { tail "$folder/log" >&2 && exit 1; }
    rm "$folder"/root/var/cache/apt/archives/*.deb
    echo "$contents" >"$folder/installed"
fi
