#!/usr/bin/env bash
# Checks the Offload back end against LLVM 22's liboffload, with no GPU: our declarations against its
# header, its answer when it has no driver, and the behaviour suite with the CUDA double as its driver.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_packages g++ liboffload-22-dev
export CUDA_VISIBLE_DEVICES='' ROCR_VISIBLE_DEVICES=''

# The soak is left out, since scenarios take turns on the one driver and it is the longest.
tests=(cargo test --quiet --locked --workspace --tests --
    --ignored offload::tests::package_ ::offload_double:: --skip soak::)
# A filter that matches nothing would pass.
listed=$("${tests[@]}" --list)
grep -q package_header_agrees <<<"$listed"
grep -q launch::offload_double::saxpy <<<"$listed"
"${tests[@]}"
