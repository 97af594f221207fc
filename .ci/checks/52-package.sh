#!/usr/bin/env bash
# Takes the project in each way that a user does, outside the checkout: as packaged crates, as a
# command installed from git, and as a git dependency.
set -euo pipefail
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=$scratch/target STRANDLINE_BACKEND=cpu
# One profile for all three builds, so that they share their dependencies.
export CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

# A repository of the files as they are now, committed or not.
repository=$scratch/strandline
mkdir "$repository"
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$repository"
cd "$repository"
git init -q
git add -A
git -c user.name=CI -c user.email=ci@localhost -c commit.gpgsign=false commit -q -m Snapshot

packages=()
for manifest in $(git grep -L '^publish = false' -- '*/Cargo.toml'); do
    packages+=(--package "$(grep -m1 '^name = ' "$manifest" | cut -d'"' -f2)")
done
cargo package --quiet --locked "${packages[@]:?no crate to publish}"
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    name=$(basename "$crate" .crate)
    for file in LICENSE-APACHE LICENSE-MIT; do
        tar -xzOf "$crate" "$name/$file" | cmp - "$file"
    done
    tar -tzf "$crate" "$name/README.md" >/dev/null
    echo "packaged $name"
done

cd "$scratch"
cargo install --quiet --debug --root installed --git "file://$repository" strandline-cli
installed/bin/strandline info | grep -i cpu

mkdir -p user/src
cat >user/Cargo.toml <<MANIFEST
[package]
name = "user"
edition = "2024"

[dependencies]
strandline = { git = "file://$repository" }
MANIFEST
cp "$repository/host/examples/saxpy.rs" user/src/main.rs
cp "$repository/host/examples/saxpy."{cu,ptx} user/src
cargo run --quiet --manifest-path user/Cargo.toml | grep -F '[12.0, 24.0, 36.0]'
