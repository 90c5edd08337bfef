# The Neural Data Router on compositional table lookup. It trains on chains of up to 5 functions, and is judged on
# longer ones. Those stay at chance for the first 10,000 steps or more.
output: runs/router_lookup
task: sequence

data:
  train: {type: lookup, depths: [1, 2, 3, 4, 5], per_depth: 23576}
  eval:
    depth_6_8: {type: lookup, depths: [6, 7, 8], per_depth: 1000}
    depth_9_10: {type: lookup, depths: [9, 10], per_depth: 1000}
  batch_size: 512
  workers: 2

model: {type: router, layers: 14, width: 256, hidden: 512, heads: 1, dropout: 0.5, key_dropout: 0.1, gate_drop: 0.1}
optimizer: {type: adamw, lr: 1.5e-4, weight_decay: 0.01}
schedule: constant
train: {steps: 50000, clip_norm: 5, log_every: 500}
eval: {every: 2500}
