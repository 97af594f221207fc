#!/usr/bin/env bash
# Runs a SYCL program on each oneAPI release's own runtime, over the adapter and the CUDA double.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/oneapi.sh
. .ci/oneapi.sh

export UR_ADAPTERS_SEARCH_PATH=${adapter%/*} STRANDLINE_BACKEND=
program=$scratch/runtime
for release in "${releases[@]}"; do
    use_release "$release"
    LD_LIBRARY_PATH+=:$driver
    g++ -std=c++17 -Wall -Werror -Wno-deprecated-declarations -DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING \
        "${headers[@]}" tests/clients/sycl/runtime.cpp "$prefix"/lib/libsycl.so.* "$driver/libcuda.so.1" \
        -o "$program"

    for name in listing foreign host_tasks times no_bytes images image_boxes pitched; do
        passes '' UR_LOG_CUDA=level:error "$program" $name
    done
    passes '*urQueueCreate: cannot open CUDA device 0*' UR_LOG_CUDA=level:error "$program" reopening
    passes '' "$program" fault
    # The runtime's own libraries must not count as code that can call CUDA.
    passes '!(*not batched*)' UR_LOG_CUDA=level:info "$program" no_bytes
    grep -q 'launches may be batched' "$scratch/stderr"
done
