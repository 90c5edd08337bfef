# Written by `tessera train`: this run's config, with every default.
seed: 0
task:
  type: gaze
  patch: 2
  glimpses: 3
  width: 16
  depth: 1
  samples: 4
  cost: 0
  gamma: 0.5
  entropy: 0.015
  temperature:
    mode: exp
    temp_start: 2
    temp_end: 0.25
device: cpu
precision: auto
deterministic: true
output: gaze
data:
  train:
    type: synthetic
    classes: 7
    samples: 70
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
  eval:
    type: synthetic
    metrics: []
    gallery: null
    classes: 7
    samples: 100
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
  batch_size: 16
  workers: 0
model:
  type: iresnet
  weights: null
  freeze_through: null
  freeze_statistics: false
  widths: [64, 128, 256, 512]
  depths: [3, 4, 14, 3]
  embedding: 512
  dropout: 0
  sync_bn: false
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
  lr: 0.05
  beta1: 0.9
  beta2: 0.999
  eps: 1e-08
  weight_decay: 0.01
schedule:
  type: cosine
  warmup: 0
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
