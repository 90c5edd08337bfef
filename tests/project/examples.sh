#!/usr/bin/env bash
# Runs the example $1 from the folder $2, and checks what it prints. Further arguments launch a job, given its size.
# EXAMPLES names the folder of their sources, if that is not tools/examples.
source "$(dirname "$0")/common.sh"
PATH=$2:$PATH
example=$1
launch=("${@:3}")

# Reads lines that end in a loss.
loss_falls_tenfold() { awk '{print; loss[NR] = $NF} END {exit !(loss[NR] ~ /^[0-9]/ && 10 * loss[NR] < loss[1])}'; }

case $example in
  training_loop)
    training_loop weights.safetensors | loss_falls_tenfold
    grep -aq layer2.0.conv1.weight weights.safetensors
    ;;
  sharded_classifier)
    "${launch[@]}" 1 sharded_classifier >alone
    "${launch[@]}" 3 sharded_classifier >sharded
    diff alone sharded
    loss_falls_tenfold <sharded
    ;;
  extension)
    config=${EXAMPLES:-$root/tools/examples}/extension/spirals.yaml
    extension train "$config" | top1_above 0.95
    extension eval runs/spirals | top1_above 0.95
    # Only the head learns here, so the figure above is owed to the operator's gradient.
    extension train "$config" output=fixed optimizer.backbone_lr_scale=0 >metrics
    top1_above 0.4 <metrics
    if top1_above 0.9 <metrics; then exit 1; fi
    refuses "model.frequency" extension train "$config" output=bad model.frequency=0
    ;;
  embed_threads)
    tessera train "$root/configs/synthetic_arcface.yaml" output=run precision=fp32 train.steps=3 data.eval=null
    for image in {10..22}; do
      awk -v k="$image" 'BEGIN {print "P2 16 16 255"; for (i = 0; i < 256; ++i) print i * i * k % 256}' >"$image.pgm"
    done
    embed_threads run ./*.pgm >threads
    tessera embed run ./*.pgm -o command.npy
    tail -c $((13 * 32 * 4)) command.npy | od -An -v -f -w128 | paste threads - |
      awk 'NF == 64 {for (i = 1; i <= 32; ++i) equal += ($i - $(i + 32)) ^ 2 < 1e-10} END {exit equal != 13 * 32}'
    ;;
  *) exit 2 ;;
esac
