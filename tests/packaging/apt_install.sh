#!/usr/bin/env bash
# Installs the Debian packages that it is given, unless all of them are there.
set -euo pipefail

packages=("$@")
if [[ $(dpkg-query -Wf '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed) != "${#packages[@]}" ]]; then
    export DEBIAN_FRONTEND=noninteractive
    # A source that these packages do not come from may be out of reach.
    apt-get update -qq || true
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${packages[@]}" >/dev/null
fi
