#!/usr/bin/env bash
# Makes drover's image, as an OCI archive with one image for each FOLDER. A FOLDER holds
# drover-coordinator and drover-agent for x86_64 or aarch64.
#
#   build.sh VERSION OUT FOLDER...
#
# With PUSH_TO set, it also pushes them as PUSH_TO:VERSION, with the credentials of `buildah login`.
# The C library and the CAs are this machine's, and another architecture's are its cross packages.
set -euo pipefail
umask 022

version=$1 out=$2
shift 2
here=$(dirname "$0")
work=$(mktemp -d)
list=localhost/drover:$version
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
trap '"${buildah[@]}" rmi --all --force >/dev/null; rm -rf "$work"' EXIT

# copy_libraries FILE: those that it needs, and those that they need.
copy_libraries() {
    local name
    for name in $(readelf --dynamic "$1" | grep -oP 'NEEDED.*\[\K[^]]+'); do
        if [[ ! -e $root/lib/$triple/$name ]]; then
            install -D -t "$root/lib/$triple" "$libraries/$name"
            copy_libraries "$libraries/$name"
        fi
    done
}

"${buildah[@]}" manifest create "$list" >/dev/null
for folder in "$@"; do
    case $(readelf --file-header "$folder/drover-agent") in
    *AArch64*) arch=arm64 triple=aarch64-linux-gnu ;;
    *) arch=amd64 triple=x86_64-linux-gnu ;;
    esac
    libraries=/lib/$triple
    [[ -e $libraries/libc.so.6 ]] || libraries=/usr/$triple/lib
    if [[ ! -e $libraries/libc.so.6 ]]; then
        echo "there is no C library for $arch; run: apt-get install libc6-$arch-cross libgcc-s1-$arch-cross" >&2
        exit 1
    fi

    root=$work/$arch/root
    for name in drover-coordinator drover-agent; do
        install -D -t "$root/usr/bin" "$folder/$name"
        copy_libraries "$folder/$name"
    done
    loader=$(readelf --program-headers "$folder/drover-agent" | grep -oP 'interpreter: \K[^]]+')
    install -D "$libraries/$(basename "$loader")" "$root$loader"
    for file in /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,libgcc-s1,ca-certificates}/copyright; do
        install -D -m 644 "$file" "$root$file"
    done
    install -D -m 644 -t "$root/usr/share/doc/drover" "$here/../../LICENSE"

    "${buildah[@]}" bud --quiet --isolation chroot --pull-never --cni-config-dir "$work/cni" \
        --platform "linux/$arch" --manifest "$list" --label "org.opencontainers.image.version=$version" \
        --file "$here/Containerfile" "$work/$arch" >/dev/null
done

archive=$out/drover-$version.image.tar
rm -f "$archive"
"${buildah[@]}" manifest push --quiet --all "$list" "oci-archive:$archive:$list"
if [[ -n ${PUSH_TO:-} ]]; then
    "${buildah[@]}" manifest push --all "$list" "docker://$PUSH_TO:$version"
fi
