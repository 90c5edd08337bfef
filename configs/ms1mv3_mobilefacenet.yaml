# InsightFace's MobileFaceNet recipe for MS1MV3, at a batch of 1,024.
# It is not reproduced here: no run of it has been made with Tessera. The folder holds train.rec and train.idx.
base: ms1mv3_r50.yaml
output: runs/ms1mv3_mobilefacenet

model: {type: mobilefacenet, embedding: 512}
optimizer: {weight_decay: 1e-4}
train: {epochs: 40}
