# Deep TEN on a pretrained ResNet-18 tells apart the ten materials of KTH-TIPS (Fritz, Hayman, Caputo and Eklundh).
# Put each material's photographs alternately in train/MATERIAL and test/MATERIAL, and get the weights with:
#
#   pip install huggingface_hub
#   hf download timm/resnet18.a1_in1k model.safetensors --local-dir weights/resnet18
output: runs/kth_tips_deep_ten

data:
  train:
    type: folder
    path: data/kth_tips/train
    augment: {crop: 0.5, aspect: 1.33, flip: true, brightness: 0.2, contrast: 0.2}
  eval: {type: folder, path: data/kth_tips/test}
  size: 200
  mean: [0.485, 0.456, 0.406]  # ImageNet's, which the weights expect
  std: [0.229, 0.224, 0.225]
  batch_size: 32

model: {type: deep_ten, layers: 18, codewords: 32, weights: weights/resnet18/model.safetensors}
head: {type: arcface, margin: 0.2, scale: 16}
optimizer: {type: adamw, lr: 1e-2, weight_decay: 0.01, backbone_lr_scale: 0.1}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 50, clip_norm: 5, log_every: 24}
eval: {metrics: [top1]}
