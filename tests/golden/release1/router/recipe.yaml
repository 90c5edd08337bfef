task: sequence
data:
  train: {type: lookup, depths: [1, 2], per_depth: 48}
  eval: {type: lookup, depths: [3], per_depth: 100}
  batch_size: 16
model: {type: router, layers: 3, width: 16, hidden: 16, heads: 2}
optimizer: {type: adamw, lr: 0.003}
schedule: constant
device: cpu
output: router
train: {steps: 12, clip_norm: 5, log_every: 1, checkpoint_every: 6}
