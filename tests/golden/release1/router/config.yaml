# Written by `tessera train`: this run's config, with every default.
seed: 0
task:
  type: sequence
device: cpu
precision: auto
deterministic: true
output: router
data:
  train:
    type: lookup
    depths: [1, 2]
    per_depth: 48
    direction: forward
    symbols: 8
    functions: 9
  eval:
    type: lookup
    metrics: []
    gallery: null
    depths: [3]
    per_depth: 100
    direction: forward
    symbols: 8
    functions: 9
  size: [112]
  fit: stretch
  channels: 3
  mean: [0.5]
  std: [0.5]
  background: [1]
  max_pixels: 134217728
  on_error: stop
  max_skipped: 1000
  preload: false
  batch_size: 16
  workers: 0
model:
  type: router
  weights: null
  freeze_through: null
  freeze_statistics: false
  layers: 3
  width: 16
  hidden: 16
  heads: 2
  dropout: 0.5
  key_dropout: 0.1
  gate_drop: 0.1
  normalize: false
head:
  type: arcface
  label_smoothing: 0
  sample_rate: 1
  sub_centers: 1
  workspace: 0
  margin: 0.5
  cos_margin: 0
  scale: 64
  monotonic: true
optimizer:
  type: adamw
  groups: []
  backbone_lr_scale: 1
  lr: 0.003
  beta1: 0.9
  beta2: 0.999
  eps: 1e-08
  weight_decay: 0.01
schedule:
  type: constant
  warmup: 0
train:
  epochs: 1
  steps: 12
  clip_norm: 5
  accumulate: 1
  init_from: null
  stop_at: null
  max_time: null
  log_every: 1
  log_grad_norms: false
  checkpoint_every: 6
  keep_checkpoints: 3
  graph: true
eval:
  metrics: []
  every: 6
  batch_size: null
  flip: false
  fars: [0.01, 0.001]
  best: ""
  lowest_is_best: false
distributed:
  timeout: 10m
  share_gpus: false
