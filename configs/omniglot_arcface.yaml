# Trains on Omniglot's 964 background characters, and retrieves drawings of 659 characters that it never saw.
# It is meant for a GPU. Unpack images_background.zip and images_evaluation.zip, from
# https://github.com/brendenlake/omniglot, as the two folders below.
output: runs/omniglot_arcface

data:
  train: {type: folder, path: data/omniglot/background, augment: {shift: 4}}
  eval: {type: folder, path: data/omniglot/evaluation}
  size: 64
  channels: 1
  batch_size: 128

model: {type: iresnet, widths: [64, 128, 256, 512], depths: [2, 2, 2, 2], embedding: 256}
head: {type: arcface, margin: 0.5, scale: 64}
optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 30, clip_norm: 5}
eval: {metrics: [recall_at_1]}
