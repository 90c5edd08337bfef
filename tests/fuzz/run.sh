#!/usr/bin/env bash
# run.sh FUZZER FOLDER SECONDS [TARGET ...]: runs the targets side by side, from their inputs/. FOLDER keeps each one's
# log, corpus and findings. Fails if there is a finding.
set -euo pipefail
fuzzer=$1 folder=$2 seconds=$3
inputs=$(dirname "$0")/inputs
targets=("${@:4}")
((${#targets[@]} > 0)) || mapfile -t targets < <(ls "$inputs")

# Most targets write their input to a file, which is much faster in memory.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
declare -A process
for target in "${targets[@]}"; do
  mkdir -p "$folder/$target/corpus" "$scratch/$target"
  TESSERA_FUZZ_TARGET=$target TESSERA_FUZZ_FOLDER=$scratch/$target "$fuzzer" "$folder/$target/corpus" "$inputs/$target" \
    -max_total_time="$seconds" -timeout=20 -print_final_stats=1 -artifact_prefix="$folder/$target/finding-" \
    >"$folder/$target/log" 2>&1 &
  process[$target]=$!
done

status=0
for target in "${targets[@]}"; do
  log=$folder/$target/log verdict="no finding"
  wait "${process[$target]}" || { status=1 verdict="FAILED: $(grep -m1 -E 'SUMMARY|what\(\)|ERROR' "$log" || tail -1 "$log")"; }
  printf '%-13s %10s runs, %s\n' "$target" "$(awk '/number_of_executed_units/ {print $2}' "$log")" "$verdict"
done
exit $status
