#!/usr/bin/env bash
# Counts the instructions of one launch over a driver that does nothing, and holds them to a budget.
# Then requires that ten times the queues, events or buffers leave the count much as it is.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_packages valgrind
cargo build --quiet --release --locked -p strandline-instructions

count() {
    valgrind --tool=callgrind --callgrind-out-file=/dev/null ${only:+"--toggle-collect=$only"} \
        "${CARGO_TARGET_DIR:-target}/release/strandline-instructions" "$@" 2>&1 |
        sed -n 's/.*Collected : //p'
}

status=0
for row in plain:500 tracked:1200; do
    work=${row%:*} budget=${row#*:}
    few=$(count "$work" 10000) many=$(count "$work" 110000)
    each=$(((${many:?} - ${few:?}) / 100000))
    echo "$work launch: $each instructions, of at most $budget"
    ((each > 0 && each <= budget)) || status=1
done

only='*scale::counted*'
for row in queues:16 batched-queues:16 events:1000 wait-list:8 buffers:1000; do
    many=${row%:*} usual=${row#*:}
    low=$(count scale 20000 "$many" "$usual") high=$(count scale 20000 "$many" $((10 * usual)))
    low=$((${low:?} / 20000)) high=$((${high:?} / 20000))
    budget=$((low * 125 / 100))
    # Each entry of a list must at least be read.
    [[ $many == wait-list ]] && budget=$((low + 9 * usual * 50))
    echo "$many: $low instructions with $usual, and $high with $((10 * usual)), of at most $budget"
    ((low > 0 && high <= budget)) || status=1
done
exit $status
