data:
  train: {type: synthetic, classes: 4, samples: 64, noise: 0.2, augment: {crop: 0.8, brightness: 0.1}}
  eval: {type: synthetic, classes: 4, samples: 40, noise: 0.2}
  size: 48
  batch_size: 16
model: {type: deep_ten, layers: 18, width: 2, reduced: 4, codewords: 3}
head: {type: fc, label_smoothing: 0.1}
optimizer: {type: sgd, lr: 0.002, momentum: 0.9, nesterov: true}
schedule: poly
eval: {metrics: [top1, map]}
device: cpu
output: deep_ten
train: {steps: 12, clip_norm: 5, log_every: 1, checkpoint_every: 6}
