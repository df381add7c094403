#!/bin/bash
# usage: example.sh NO_LAUNCHER
#
# Starts the example as docs/running.md does.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export PCOMM_INTERFACE=lo PCOMM_TIMEOUT=60
others=()
for rank in 1 2; do
  "$1" "$folder/job.id" $rank 3 &
  others+=($!)
done
"$1" "$folder/job.id" 0 3 | grep '100 rounds on 3 ranks, all correct'
for other in "${others[@]}"; do wait "$other"; done
