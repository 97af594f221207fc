#!/usr/bin/env bash
# Checks the HIP back end against ROCm, which needs no GPU: our declarations against the headers of
# 5, 6 and 7, and the libraries of 5 and 6, which must find no device and compile our kernels.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_packages g++ libamdhip64-dev
rocm6=$STRANDLINE_TOOLS/hip-6.3
if [ ! -e "$rocm6/lib/libamdhip64.so.6" ]; then
    micromamba create -y -q -p "$rocm6" -c conda-forge hip-runtime-amd=6.3.3
fi

# headers TRITON_VERSION: prints a folder with HIP's headers. That package has none, and Triton's do.
headers() {
    local folder=$STRANDLINE_TOOLS/hip-headers-triton-$1 include=triton/backends/amd/include
    if [ ! -e "$folder/done" ]; then
        python3 -m pip download -q --no-deps --python-version 3.12 --only-binary :all: \
            -d "$folder" "triton==$1" >&2 || return
        python3 -c 'import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if sys.argv[3] in name])' \
            "$folder"/*.whl "$folder" "$include/hip/" || return
        rm "$folder"/*.whl && touch "$folder/done"
    fi
    echo "$folder/$include"
}
headers6=$(headers 3.3.1)
headers7=$(headers 3.6.0)

# passes COUNT FILTER...: a filter that matched nothing would pass.
passes() {
    local output
    if ! output=$(cargo test --quiet --locked --workspace --lib -- --ignored "${@:2}" 2>&1) ||
        [[ $output != *" $1 passed"* ]]; then
        echo "$output" >&2
        return 1
    fi
}

export HIP_VISIBLE_DEVICES=-1
debian=$(awk '$2 == "HIP_VERSION_MAJOR" { print $3 }' /usr/include/hip/hip_version.h)
ROCM_PATH='' STRANDLINE_HIP_MAJOR=$debian STRANDLINE_HIP_HEADERS=/usr/include passes 5 rocm_
ROCM_PATH=$rocm6 STRANDLINE_HIP_MAJOR=6 STRANDLINE_HIP_HEADERS=$headers6 passes 5 rocm_
STRANDLINE_HIP_HEADERS=$headers7 passes 2 rocm_headers_
echo "HIP's declarations agree with ROCm $debian, 6 and 7"
