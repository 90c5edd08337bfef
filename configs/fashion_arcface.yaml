# Fashion-MNIST with a small iResNet and an ArcFace head: minutes on a CPU, seconds on a GPU.
# The files come with the Debian and Ubuntu package dataset-fashion-mnist.
output: runs/fashion_arcface

data:
  train: {type: idx, path: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz}
  eval: {type: idx, path: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz}
  size: 28
  channels: 1
  batch_size: 128

model: {type: iresnet, widths: [16, 32, 64], depths: [1, 1, 1], embedding: 64}
head: {type: arcface, margin: 0.3, scale: 16}
optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 2, clip_norm: 5}
eval: {metrics: [top1]}
