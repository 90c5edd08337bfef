# `spirals` and `waves` are the types that main.cpp registers.
data:
  train: {type: spirals, arms: 3, samples: 6400}
  eval: {type: spirals, arms: 3, samples: 600}
  batch_size: 64

model: {type: waves, width: 8, frequency: 4}
head: {type: fc}
optimizer: {type: adamw, lr: 0.03}
train: {epochs: 5, log_every: 100}
