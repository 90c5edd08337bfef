# InsightFace's Partial FC recipe for WebFace42M: 2,059,906 people in 42,474,557 aligned images, on 8 GPUs of 128 images
# each. It is not reproduced here: no run of it has been made with Tessera. The folder holds train.rec and train.idx.
base: ms1mv3_r50.yaml
output: runs/webface42m_r100

data:
  train: {path: data/webface42m}

model: {depths: [3, 13, 30, 3]}
head: {margin: 0, cos_margin: 0.4, sample_rate: 0.2}
