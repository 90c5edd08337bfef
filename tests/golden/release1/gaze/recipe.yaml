task: {type: gaze, patch: 2, glimpses: 3, width: 16, samples: 4, cost: 0}
data:
  train: {type: synthetic, classes: 7, samples: 70}
  eval: {type: synthetic, classes: 7, samples: 100}
  size: 8
  channels: 1
  batch_size: 16
optimizer: {type: adamw, lr: 0.05}
device: cpu
output: gaze
train: {steps: 12, clip_norm: 5, log_every: 1, checkpoint_every: 6}
