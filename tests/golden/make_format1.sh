#!/usr/bin/env bash
# make_format1.sh TESSERA: how format1/ was made, by release 0.1.0. It is the checkpoint of step 20 of a run on two ranks,
# with the metrics up to step 23. Later releases must open it as it is, so a new format gets a new folder beside it.
set -euo pipefail
tessera=$(realpath "$1")
kept=$(realpath "$(dirname "$0")")/format1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat >recipe.yaml <<'END'
device: cpu
output: run
data:
  train: {type: synthetic, classes: 5, samples: 60, augment: {shift: 1}}
  eval: {type: synthetic, classes: 5, samples: 30}
  size: 8
  channels: 1
  batch_size: 12
model: {type: iresnet, widths: [4], depths: [1], embedding: 8, dropout: 0.1, sync_bn: true}
head: {type: arcface, margin: 0.3, scale: 16}
optimizer: {type: sgd, lr: 0.02, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: constant}
train: {steps: 40, stop_at: 23, log_every: 1}
eval: {every: 20, best: top1}
END
mpirun --allow-run-as-root --oversubscribe -np 2 "$tessera" train recipe.yaml

mkdir "$kept" "$kept/checkpoints"
cp -r run/checkpoints/{step-20,best.yaml} "$kept/checkpoints"
cp run/metrics.jsonl "$kept"
sed 's/^output: .*/output: run/' run/config.yaml >"$kept/config.yaml"
