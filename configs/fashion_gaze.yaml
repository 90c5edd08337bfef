# Fashion-MNIST from at most 6 of an image's 49 patches, which a learned policy picks one after another.
# The files come with the Debian and Ubuntu package dataset-fashion-mnist.
output: runs/fashion_gaze
precision: fp32

task:
  type: gaze
  patch: 4
  glimpses: 6
  width: 512
  samples: 8
  cost: 0.01
  gamma: 0.5
  entropy: 0.015
  temperature: {mode: exp, temp_start: 2, temp_end: 0.25}

data:
  train: {type: idx, path: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz}
  eval: {type: idx, path: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz}
  size: 28
  channels: 1
  mean: 0.286
  std: 0.353
  batch_size: 256

optimizer: {type: adamw, lr: 3e-3, weight_decay: 0.1}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 25, clip_norm: 5, log_every: 200}
