# Fine-tunes a pretrained ResNet-50 with ArcFace on your own images, a folder per class, to find others of their class.
# The evaluation set may have classes that training lacks.
#
#   pip install huggingface_hub
#   hf download timm/resnet50.a1_in1k model.safetensors --local-dir weights/resnet50
#   tessera train configs/finetune_retrieval.yaml data.train.path=photos/train data.eval.path=photos/test
output: runs/finetune_retrieval

data:
  train:
    type: folder
    path: data/retrieval/train
    augment: {crop: 0.4, aspect: 1.33, flip: true, brightness: 0.2, contrast: 0.2, saturation: 0.2}
  eval: {type: folder, path: data/retrieval/test}
  size: 224
  fit: crop
  mean: [0.485, 0.456, 0.406]  # ImageNet's, which the weights expect
  std: [0.229, 0.224, 0.225]
  batch_size: 64

model:
  type: resnet
  layers: 50
  embedding: 512
  weights: weights/resnet50/model.safetensors
  freeze_through: layer1
  freeze_statistics: true
head: {type: arcface, margin: 0.3, scale: 32}
optimizer: {type: adamw, lr: 1e-3, weight_decay: 0.01, backbone_lr_scale: 0.1}
schedule: {type: cosine, warmup: 0.05}
train: {epochs: 20, clip_norm: 5}
eval: {metrics: [recall_at_1]}
