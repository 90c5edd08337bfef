# InsightFace's ViT-S recipe for WebFace42M, on 64 GPUs of 384 images each. On 8, add train.accumulate=8.
# It is not reproduced here: no run of it has been made with Tessera. The folder holds train.rec and train.idx.
base: webface42m_r100.yaml
output: runs/webface42m_vit_s

data: {batch_size: 24576}
model: {type: face_vit, width: 512, depth: 12, embedding: 512, stochastic_depth: 0.05, token_dropout: 0}
head: {sample_rate: 0.3}
optimizer: {type: adamw, lr: 1e-3, weight_decay: 0.1}
schedule: {warmup: 0.1}
train: {epochs: 40}
