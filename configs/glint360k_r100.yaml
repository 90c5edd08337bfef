# InsightFace's CosFace recipe for Glint360K: 360,232 people in 17,091,657 aligned images, on 8 GPUs of 128 images each.
# It is not reproduced here: no run of it has been made with Tessera. The folder holds train.rec and train.idx.
base: ms1mv3_r50.yaml
output: runs/glint360k_r100

data:
  train: {path: data/glint360k}

model: {depths: [3, 13, 30, 3]}
head: {margin: 0, cos_margin: 0.4}
optimizer: {weight_decay: 1e-4}
