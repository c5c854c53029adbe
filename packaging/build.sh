#!/usr/bin/env bash
# Makes all that is shipped, in the folder OUT: debs, rpms, the image, charts and the CloudFormation
# template. `make packages` builds the programs and then runs this.
#
#   build.sh OUT NATIVE [FOLDER...]
#
# Each FOLDER holds the three programs for one architecture. NATIVE holds a build of them that runs
# on this machine, which is packaged if there is no FOLDER.
set -euo pipefail

out=$1 native=$2
shift 2
here=$(dirname "$0")
for tool in dpkg-deb rpmbuild buildah readelf strip helm; do
    if ! command -v "$tool" >/dev/null; then
        echo "$tool is missing; on Debian or Ubuntu, run: apt-get install rpm buildah binutils" >&2
        exit 1
    fi
done

stripped=$(mktemp -d)
trap 'rm -rf "$stripped"' EXIT
for name in drover drover-agent drover-coordinator; do
    strip -o "$stripped/$name" "$native/$name"
done

mkdir -p "$out"
rm -f "$out"/drover*.{deb,rpm,image.tar,tgz}
for folder in "${@:-$stripped}"; do
    for name in drover-agent drover; do
        "$here/linux/build.sh" "$folder/$name" "$stripped/$name" "$out"
    done
done
tag=$("$stripped/drover" --version | cut -d' ' -f2)
if [[ -n ${PUSH_TO:-} ]]; then
    # Nodes keep the image that they have under a tag, so another build needs another tag.
    tag+=-$(for folder in "${@:-$stripped}"; do cat "$folder"/drover-{agent,coordinator}; done | sha256sum | cut -c1-12)
fi
"$here/image/build.sh" "$tag" "$out" "${@:-$stripped}"
helm package --app-version "$tag" --destination "$out" "$here"/helm/* >/dev/null
cp "$here/cloudformation/drover.yaml" "$out/drover.cloudformation.yaml"
(cd "$out" && sha256sum drover* | tee SHA256SUMS)
