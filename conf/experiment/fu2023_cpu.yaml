# @package _global_
# This is the part of fu2023 that two cores can run: one task, three methods, one seed and three epochs.
defaults:
  - override /task: stsb
  - override /model: roberta-base

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      peft: lora,bitfit,sam
      peft.embeddings: true

study: fu2023_cpu
budget: 0.5%
method_lrs: {sam: 1.0e-4}  # This is the paper's learning rate. The other methods use pet's defaults.
model:
  head_init: null  # The paper's heads start from random weights.
train:
  epochs: 3
