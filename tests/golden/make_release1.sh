#!/usr/bin/env bash
# make_release1.sh TESSERA: how release 0.1.0 made the runs, the gallery and the reference in release1/. Each run keeps
# its checkpoint of step 6, and its metrics up to the end at step 12. Later releases must open them as they are.
set -euo pipefail
tessera=$(realpath "$1")
kept=$(realpath "$(dirname "$0")")/release1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# keep NAME RANKS, with the recipe on standard input.
keep() {
  cat >"$1.yaml" <<END
$(cat)
device: cpu
output: $1
train: {steps: 12, clip_norm: 5, log_every: 1, checkpoint_every: 6}
END
  mpirun --allow-run-as-root --oversubscribe -np "$2" "$tessera" train "$1.yaml" eval.every=6
  rm -r "$1/checkpoints/step-12"
  mkdir "$kept/$1"
  cp -r "$1"/{checkpoints,metrics.jsonl} "$kept/$1"
  cp "$1.yaml" "$kept/$1/recipe.yaml"
  sed "s/^output: .*/output: $1/" "$1/config.yaml" >"$kept/$1/config.yaml"
}

keep sampled 2 <<'END'
data:
  train: {type: synthetic, classes: 41, samples: 164, augment: {shift: 1, flip: true}}
  eval: {type: synthetic, classes: 41, samples: 123}
  size: 8
  channels: 1
  batch_size: 12
model: {type: iresnet, widths: [4], depths: [1], embedding: 8, sync_bn: true}
head: {type: arcface, margin: 0.3, scale: 16, sample_rate: 0.5, sub_centers: 2}
optimizer: {type: adamw, lr: 0.01, weight_decay: 0.05, groups: [{match: head.*, lr_scale: 2}]}
schedule: {type: cosine, warmup: 2}
eval: {metrics: [top1, top5, recall_at_1, map]}
END

keep deep_ten 1 <<'END'
data:
  train: {type: synthetic, classes: 4, samples: 64, noise: 0.2, augment: {crop: 0.8, brightness: 0.1}}
  eval: {type: synthetic, classes: 4, samples: 40, noise: 0.2}
  size: 48
  batch_size: 16
model: {type: deep_ten, layers: 18, width: 2, reduced: 4, codewords: 3}
head: {type: fc, label_smoothing: 0.1}
optimizer: {type: sgd, lr: 0.002, momentum: 0.9, nesterov: true}
schedule: poly
eval: {metrics: [top1, map]}
END

keep router 1 <<'END'
task: sequence
data:
  train: {type: lookup, depths: [1, 2], per_depth: 48}
  eval: {type: lookup, depths: [3], per_depth: 100}
  batch_size: 16
model: {type: router, layers: 3, width: 16, hidden: 16, heads: 2}
optimizer: {type: adamw, lr: 0.003}
schedule: constant
END

keep gaze 1 <<'END'
task: {type: gaze, patch: 2, glimpses: 3, width: 16, samples: 4, cost: 0}
data:
  train: {type: synthetic, classes: 7, samples: 70}
  eval: {type: synthetic, classes: 7, samples: 100}
  size: 8
  channels: 1
  batch_size: 16
optimizer: {type: adamw, lr: 0.05}
END

for image in 1 2 3 4 5 6 7; do
  folder=photos/$([[ $image == 7 ]] && echo new || echo "known/class$((image % 3))")
  mkdir -p "$folder"
  awk -v k="$image" 'BEGIN {print "P2 8 8 255"; for (i = 0; i < 64; ++i) print i * i * (k + 9) % 256}' >"$folder/$image.pgm"
done
"$tessera" embed sampled photos/known -o gallery.npy
"$tessera" predict sampled photos/new --gallery gallery.npy >matches.csv
"$tessera" predict sampled photos/new >classes.csv
"$tessera" reference >reference.txt
cp -r photos gallery.{npy,txt} {matches,classes}.csv reference.txt "$kept"
