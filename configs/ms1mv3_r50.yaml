# InsightFace's ArcFace recipe for MS1MV3: 93,431 people in 5,179,510 aligned images, on 8 GPUs of 128 images each.
# It is not reproduced here: no run of it has been made with Tessera. The folder holds train.rec and train.idx.
output: runs/ms1mv3_r50

data:
  train: {type: recordio, path: data/ms1mv3, augment: {flip: true}}
  size: 112
  channels: 3
  mean: 0.5
  std: 0.5
  batch_size: 1024

model: {type: iresnet, depths: [3, 4, 14, 3], embedding: 512, conv_init_std: 0.1}
head: {type: arcface, margin: 0.5, scale: 64}
optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: poly, power: 1, warmup: 0}
train: {epochs: 20, clip_norm: 5}
