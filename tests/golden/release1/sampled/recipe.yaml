data:
  train: {type: synthetic, classes: 41, samples: 164, augment: {shift: 1, flip: true}}
  eval: {type: synthetic, classes: 41, samples: 123}
  size: 8
  channels: 1
  batch_size: 12
model: {type: iresnet, widths: [4], depths: [1], embedding: 8, sync_bn: true}
head: {type: arcface, margin: 0.3, scale: 16, sample_rate: 0.5, sub_centers: 2}
optimizer: {type: adamw, lr: 0.01, weight_decay: 0.05, groups: [{match: head.*, lr_scale: 2}]}
schedule: {type: cosine, warmup: 2}
eval: {metrics: [top1, top5, recall_at_1, map]}
device: cpu
output: sampled
train: {steps: 12, clip_norm: 5, log_every: 1, checkpoint_every: 6}
