#!/usr/bin/env bash
# Runs the behaviour suite under a trace, which wraps every back end and must change no result.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder="$(mktemp -d)"
trap 'rm -rf "$folder"' EXIT
STRANDLINE_TRACE="$folder/suite.json" cargo test --quiet --locked --workspace --test behaviour -- \
    --skip ::hip_wave32::
grep -q '"cat":"kernel"' "$folder/suite.json"
