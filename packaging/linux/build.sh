#!/usr/bin/env bash
# Makes the deb and the rpm of one program.
#
#   build.sh PROGRAM NATIVE OUT
#
# PROGRAM is a stripped drover-agent or drover, for x86_64 or aarch64. NATIVE is a build of the same
# source that runs on this machine: it tells the version, and writes the man pages and completions.
set -euo pipefail
umask 022

program=$1 native=$2 out=$(realpath "$3")
here=$(dirname "$(realpath "$0")")
name=$(basename "$program")
version=$("$native" --version | cut -d' ' -f2 | tr - '~')
maintainer=${MAINTAINER:-drover <noreply@drover.dev>}
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)} LC_ALL=C

case $name in
drover-agent)
    summary="Drains and checks the EC2 nodes of Kubernetes clusters"
    description="It drains its node before EC2 takes it away, and watches the hardware."
    ;;
drover)
    summary="Command line for the EC2 nodes of Kubernetes clusters"
    description="It plans, explains and rolls nodes, and imports other tools' settings."
    ;;
*) echo "$program is neither drover-agent nor drover" >&2 && exit 1 ;;
esac
case $(readelf --file-header "$program") in
*X86-64*) deb_arch=amd64 rpm_arch=x86_64 ;;
*AArch64*) deb_arch=arm64 rpm_arch=aarch64 ;;
*) echo "$program is for neither x86_64 nor aarch64" >&2 && exit 1 ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# lay_out ROOT UNITS: the files that both formats hold.
lay_out() {
    install -D "$program" "$1/usr/bin/$name"
    "$native" manual "$1/usr/share"
    if [[ $name == drover ]]; then
        ln -s drover "$1/usr/bin/kubectl-drover"
        ln -s drover.1.gz "$1/usr/share/man/man1/kubectl-drover.1.gz"
    else
        install -D -m 644 "$here/agent.toml" "$1/etc/drover/agent.toml"
        install -D -m 644 -t "$1/$2" "$here/../../systemd/drover-agent.service"
    fi
    gzip -9n "$1"/usr/share/man/man1/*.1
}

make_deb() {
    local root=$work/deb docs=$work/deb/usr/share/doc/$name depends
    lay_out "$root" lib/systemd/system
    mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
    mkdir -p "$docs" "$root/DEBIAN"
    cat >"$docs/copyright" <<END
Copyright the authors of drover.
Licensed under the Apache License, Version 2.0: see /usr/share/common-licenses/Apache-2.0.
END
    printf '%s (%s-1) stable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$name" "$version" \
        "$version" "$maintainer" "$(date -Ru -d "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$docs/changelog.Debian.gz"

    depends="libc6 (>= $(readelf --version-info "$program" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -1))"
    if [[ $(readelf --dynamic "$program") == *libgcc_s* ]]; then
        depends+=", libgcc-s1"
    fi
    if [[ $name == drover-agent ]]; then
        install -t "$root/DEBIAN" "$here"/deb/*
        echo /etc/drover/agent.toml >"$root/DEBIAN/conffiles"
    fi
    cat >"$root/DEBIAN/control" <<END
Package: $name
Version: $version-1
Architecture: $deb_arch
Maintainer: $maintainer
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: $depends
Recommends: ca-certificates
Section: admin
Priority: optional
Description: $summary
 $description
END
    (cd "$root" && find . -type f -not -path './DEBIAN/*' -not -path './etc/*' -printf '%P\0' |
        sort -z | xargs -0 md5sum) >"$work/md5sums"
    mv "$work/md5sums" "$root/DEBIAN"
    dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$out" >/dev/null
}

make_rpm() {
    local root=$work/rpm
    lay_out "$root" usr/lib/systemd/system
    install -D -m 644 -t "$root/usr/share/licenses/$name" "$here/../../LICENSE"
    # Amazon Linux 2's rpm cannot read a zstd payload.
    rpmbuild --quiet -bb --target "$rpm_arch" "$here/package.spec" >/dev/null \
        -D "_topdir $work/top" -D "_dbpath $work/db" -D "_rpmdir $out" -D "_binary_payload w6.gzdio" \
        -D "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" \
        -D "_build_id_links none" -D "__os_install_post %{nil}" -D "debug_package %{nil}" \
        -D "_buildhost drover.dev" -D "pkg_date $(date -u -d "@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')" \
        -D "pkg_name $name" -D "pkg_version $version" -D "pkg_root $root" -D "pkg_summary $summary" \
        -D "pkg_description $description" -D "pkg_maintainer $maintainer"
}

make_deb
make_rpm
