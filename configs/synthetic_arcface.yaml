# Noisy copies of one random picture per class. It needs no files, and takes seconds on a CPU.
output: runs/synthetic_arcface

data:
  train: {type: synthetic, classes: 32, samples: 2048}
  eval: {type: synthetic, classes: 32, samples: 512}
  size: 16
  channels: 1
  batch_size: 64

model: {type: iresnet, widths: [8, 16], depths: [1, 1], embedding: 32}
head: {type: arcface, margin: 0.3, scale: 16}
optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 3, clip_norm: 5, log_every: 16}
eval: {metrics: [top1, top5, recall_at_1]}
