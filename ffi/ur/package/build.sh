#!/usr/bin/env bash
# Builds the SYCL adapter's wheel and archive, for x86-64 Linux with glibc 2.28 or later.
#
#   ffi/ur/package/build.sh [FOLDER]    The default is target/dist.
#
# It needs cargo, gcc, binutils, Python and micromamba. PROFILE chooses cargo's, in place of release.
set -euo pipefail
out=$(realpath -m "${1:-$(dirname "$0")/../../../target/dist}")
cd "$(dirname "$0")/../../.."

glibc=2.28 profile=${PROFILE:-release}
tools=${STRANDLINE_TOOLS:-$HOME/.cache/strandline}
[ "$(uname -sm)" = "Linux x86_64" ] || { echo "the packages are built on x86-64 Linux" >&2; exit 1; }

# A file asks for the symbol versions of the C library that it was linked against, so that is an old one.
old=$tools/glibc-$glibc
sysroot=$old/x86_64-conda-linux-gnu/sysroot
[ -d "$sysroot" ] || micromamba create -y -q -p "$old" -c conda-forge "sysroot_linux-64=$glibc" libgcc
flags=(-Cstrip=debuginfo -Clink-arg={--sysroot="$sysroot",-B"$sysroot/usr/lib64"})
flags+=(-Lnative={"$sysroot/usr/lib64","$old/lib"})
cargo rustc -q --locked -p strandline-ur --profile "$profile" --lib -- "${flags[@]}"
cargo rustc -q --locked -p strandline-ur --profile "$profile" --bin strandline-sycl-check -- "${flags[@]}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
version=$(cargo pkgid -p strandline-ur | sed 's/.*[@#]//')
name=strandline-sycl-$version built=${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}
files=$scratch/$name
install -D "$built/libur_adapter_cuda.so" "$files/lib/libur_adapter_cuda.so.0"
install -D -t "$files/bin" "$built/strandline-sycl-check"
install -m 644 -t "$files" LICENSE-* ffi/ur/package/README.md

# The notices of the crates that are linked in, as those crates ship them.
cargo tree -q --locked -p strandline-ur -e normal,no-proc-macro --prefix none --format '{p} {l}' |
    sed '/^strandline/d; s/ (\*)$//' | sort -u | while read -r crate release licence; do
    printf '\n======== %s %s (%s)\n\n' "$crate" "$release" "$licence"
    folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate-${release#v}")
    find "${folders[0]}" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copy*' -o -iname 'notice*' \) |
        sort | xargs -r -d '\n' cat
done >"$files/LICENSE-THIRD-PARTY"

needed=$(readelf -V "$files"/{bin,lib}/* | grep -oP 'Name: GLIBC_\K\S+' | sort -V | tail -1)
if ! printf '%s\n' "$needed" "$glibc" | sort -CV; then
    echo "the files need glibc $needed, and not just $glibc" >&2
    exit 1
fi

mkdir -p "$out"
tar -czf "$out/$name-linux-x86_64.tar.gz" --owner=0 --group=0 --numeric-owner -C "$scratch" "$name"

cp ffi/ur/package/pyproject.toml "$files"
STRANDLINE_VERSION=$version python3 -m pip wheel -q --no-deps -w "$scratch" "$files"
python3 -m pip install -q --root-user-action=ignore --target "$scratch/tools" 'wheel==0.45.*'
wheel=$(PYTHONPATH=$scratch/tools python3 -m wheel tags --python-tag py3 \
    --platform-tag "manylinux_${glibc/./_}_x86_64" "$scratch"/*.whl)
mv "$scratch/$wheel" "$out"
printf '%s\n' "$out/$wheel" "$out/$name-linux-x86_64.tar.gz"
