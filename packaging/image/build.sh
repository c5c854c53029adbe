#!/usr/bin/env bash
# Makes the image of drover-coordinator or drover-agent, as an archive that docker, podman, skopeo
# and ctr load. The C library and the CAs are this machine's, and so is the architecture.
#
#   build.sh PROGRAM OUT
set -euo pipefail
umask 022

program=$1 out=$2
name=$(basename "$program")
version=$("$program" --version | cut -d' ' -f2)
work=$(mktemp -d)
root=$work/context/root
image=localhost/$name:$version
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
trap '"${buildah[@]}" rmi --all >/dev/null; rm -rf "$work"' EXIT

install -D -t "$root/usr/bin" "$program"
ln -s "usr/bin/$name" "$root/entrypoint"
for library in $(ldd "$program" | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
done
for file in /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,libgcc-s1,ca-certificates}/copyright; do
    install -D -m 644 "$file" "$root$file"
done
install -D -m 644 -t "$root/usr/share/doc/$name" "$(dirname "$0")/../../LICENSE"

"${buildah[@]}" bud --quiet --isolation chroot --pull-never --cni-config-dir "$work/cni" --tag "$image" \
    --label "org.opencontainers.image.title=$name" --label "org.opencontainers.image.version=$version" \
    --file "$(dirname "$0")/Containerfile" "$work/context" >/dev/null
archive=$out/$name-$version-$(uname -m).image.tar
rm -f "$archive"
"${buildah[@]}" push --quiet "$image" "docker-archive:$archive:$image"
