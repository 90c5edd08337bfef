# Fine-tunes DINOv2-small with ArcFace on your own images, a folder per class. A tenth of them is held out to measure
# top-1. With data.eval.split_by=class a tenth of the classes is, to measure retrieval among new ones.
#
#   pip install huggingface_hub && hf download facebook/dinov2-small
#   tessera train configs/finetune_dinov2.yaml data.train.path=photos
output: runs/finetune_dinov2

data:
  train:
    type: folder
    path: data/photos
    augment: {crop: 0.4, aspect: 1.33, flip: true}
  eval: {split: 0.1}
  size: 224  # any multiple of the patch, 14
  fit: crop
  interpolation: bicubic
  batch_size: 64

# The weights bring the architecture, data.mean and data.std.
model: {type: vit, weights: facebook/dinov2-small, embedding: 512}
head: {type: arcface, margin: 0.3, scale: 32}
optimizer: {type: adamw, lr: 1e-3, weight_decay: 0.01, backbone_lr_scale: 0.02}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 10, clip_norm: 5}
