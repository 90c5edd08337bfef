# Written by `tessera train`: this run's config, with every default.
seed: 0
task:
  type: classify
device: cpu
precision: auto
deterministic: true
output: deep_ten
data:
  train:
    type: synthetic
    classes: 4
    samples: 64
    noise: 0.2
    augment:
      crop: 0.8
      aspect: 1
      shift: 0
      flip: false
      brightness: 0.1
      contrast: 0
      saturation: 0
      hue: 0
  eval:
    type: synthetic
    metrics: []
    gallery: null
    classes: 4
    samples: 40
    noise: 0.2
    augment:
      crop: 1
      aspect: 1
      shift: 0
      flip: false
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
  size: [48]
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
  type: deep_ten
  weights: null
  freeze_through: null
  freeze_statistics: false
  layers: 18
  width: 2
  sync_bn: false
  reduced: 4
  codewords: 3
  scale_init: symmetric
head:
  type: fc
  label_smoothing: 0.1
  sample_rate: 1
  sub_centers: 1
  workspace: 0
  use_bias: true
optimizer:
  type: sgd
  groups: []
  backbone_lr_scale: 1
  lr: 0.002
  momentum: 0.9
  weight_decay: 0
  nesterov: true
schedule:
  type: poly
  warmup: 0
  power: 1
  floor: 0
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
  metrics: [top1, map]
  every: 6
  batch_size: null
  flip: false
  fars: [0.01, 0.001]
  best: ""
  lowest_is_best: false
distributed:
  timeout: 10m
  share_gpus: false
