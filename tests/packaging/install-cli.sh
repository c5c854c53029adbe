#!/usr/bin/env bash
# Installs the committed CLI as a user would, outside the checkout, and plans an example with it.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$repository/examples/demo" "$work/example"
cd "$work/example"

# Cargo takes a git checkout never to change, and would reuse the crates of an earlier commit.
cargo clean --quiet --locked --workspace --profile dev --manifest-path "$repository/Cargo.toml"
cargo install --quiet --locked --debug --root "$work" --git "file://$repository" \
    --rev "$(git -C "$repository" rev-parse HEAD)" drover
env -i "$work/bin/drover" plan -f . -o json |
    python3 -c 'import json, sys; plan = json.load(sys.stdin); assert plan["nodes"] and not plan["unschedulable"], plan'
echo "the installed CLI planned the example"
