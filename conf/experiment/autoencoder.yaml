# @package _global_
# bart-base learns to reconstruct a fact from one vector. Compare its splits test and test_shuffled.
defaults:
  - override /task: atomic2020
  - override /model: bart-base

study: autoencoder
peft:
  r: 16
optimizer:
  lr: 1.0e-3
data:
  max_train_rows: 6000
  max_eval_rows: 400
train:
  epochs: 1
  eval_every: 125
  select: loss
