# Written by `tessera train`: this run's config, with every default.
seed: 0
task:
  type: classify
device: cpu
precision: auto
deterministic: true
output: run
data:
  train:
    type: synthetic
    classes: 5
    samples: 60
    noise: 0.5
    augment:
      crop: 1
      aspect: 1
      shift: 1
      flip: false
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
  eval:
    type: synthetic
    metrics: []
    gallery: null
    classes: 5
    samples: 30
    noise: 0.5
    augment:
      crop: 1
      aspect: 1
      shift: 0
      flip: false
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
  size: [8]
  fit: stretch
  channels: 1
  mean: [0.5]
  std: [0.5]
  background: [1]
  max_pixels: 134217728
  on_error: stop
  max_skipped: 1000
  preload: false
  batch_size: 12
  workers: 0
model:
  type: iresnet
  weights: null
  freeze_through: null
  freeze_statistics: false
  widths: [4]
  depths: [1]
  embedding: 8
  dropout: 0.1
  sync_bn: true
head:
  type: arcface
  label_smoothing: 0
  sample_rate: 1
  sub_centers: 1
  workspace: 0
  margin: 0.3
  cos_margin: 0
  scale: 16
  monotonic: true
optimizer:
  type: sgd
  groups: []
  backbone_lr_scale: 1
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.0005
  nesterov: false
schedule:
  type: constant
  warmup: 0
train:
  epochs: 1
  steps: 40
  clip_norm: 0
  accumulate: 1
  init_from: null
  stop_at: 23
  max_time: null
  log_every: 1
  log_grad_norms: false
  checkpoint_every: 10m
  keep_checkpoints: 3
  graph: true
eval:
  metrics: []
  every: 20
  batch_size: null
  flip: false
  fars: [0.01, 0.001]
  best: top1
  lowest_is_best: false
distributed:
  timeout: 10m
  share_gpus: false
