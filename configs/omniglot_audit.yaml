# A short run for `tessera audit`, which a CPU can train: Omniglot's background characters, 5% of them under a wrong
# label. docs/performance.md says how to make the list.
base: omniglot_arcface.yaml
output: runs/omniglot_audit

data:
  train: {type: list, path: data/omniglot/spoilt.csv, augment: {shift: 2}}
  eval: null
  size: 32
  preload: true

model: {widths: [16, 32, 64], depths: [1, 1, 1], embedding: 64}
head: {margin: 0.2, scale: 16}
train: {epochs: 12}
