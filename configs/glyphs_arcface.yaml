# Names one of 38,694 Han and Hangul characters, in a typeface that training never saw. It is meant for a GPU.
# `python3 tools/glyphs.py data/glyphs` draws the images from Debian's fonts.
output: runs/glyphs_arcface

data:
  train: {type: idx, path: data/glyphs/train-images-idx3-ubyte, augment: {shift: 3}}
  eval: {type: idx, path: data/glyphs/test-images-idx3-ubyte}
  size: 48
  channels: 1
  batch_size: 512

model: {type: iresnet, widths: [32, 64, 128, 256], depths: [1, 1, 2, 1], embedding: 512}
head: {type: arcface, margin: 0.5, scale: 64}
optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 16, clip_norm: 5}
eval: {metrics: [top1]}
