#!/usr/bin/env bash
# Installs what the root tests need: Debian packages, promtool, and a small Debian to boot under systemd.
set -euo pipefail

if [[ $EUID != 0 ]]; then
    echo "these tests need root, on Debian 12: they boot systemd and run a kubelet in namespaces" >&2
    exit 1
fi
"$(dirname "$0")/apt_install.sh" binutils buildah busybox-static containerd debootstrap iproute2 lintian lua-cjson lua5.1 nftables rpm rpmlint runc systemd-container

# Unpacked and not installed, as the package would start a Prometheus.
folder=$DROVER_CACHE_DIR/tools/promtool
if [[ ! -e $folder/installed ]]; then
    mkdir -p "$folder/bin"
    apt-get update -qq || true
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root prometheus)
    dpkg-deb --fsys-tarfile "$folder"/prometheus_*.deb | tar -x -C "$folder" --strip-components 2 ./usr/bin/promtool
    rm "$folder"/prometheus_*.deb
    touch "$folder/installed"
fi

folder=$DROVER_CACHE_DIR/tools/debian
contents=systemd,systemd-sysv,dbus,ca-certificates,rpm
if [[ $(cat "$folder/installed" 2>/dev/null) != "$contents" ]]; then
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    # It mounts /proc and /sys in the new system, and must not leave them there if it is killed.
    unshare --mount debootstrap --variant=minbase --include="$contents" bookworm "$folder/root" >"$folder/log" ||
        { tail "$folder/log" >&2 && exit 1; }
    echo "$contents" >"$folder/installed"
fi
