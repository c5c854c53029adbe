#!/usr/bin/env bash
# Builds the commit FROM in FOLDER/source, and leaves its three programs in FOLDER.
#
#   build-release.sh FROM FOLDER
#
# It shares the build folder, to reuse the dependencies. Run `make build` afterwards.
set -euo pipefail

from=$1 folder=$2
[[ ! -e $folder/built ]] || exit 0
rm -rf "$folder"
mkdir -p "$folder/source"
# With today's dates, or Cargo would take the checkout's crates of the same names for these.
git archive "$from" | tar -x --touch -C "$folder/source"
trap 'cargo clean --quiet --workspace' EXIT
(cd "$folder/source" && cargo build --locked --workspace --bin drover --bin drover-agent --bin drover-coordinator)
cp "$CARGO_TARGET_DIR"/debug/drover{,-agent,-coordinator} "$folder"
touch "$folder/built"
