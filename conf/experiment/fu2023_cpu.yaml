# @package _global_
# This is the part of fu2023 that two cores can run: its two smallest tasks and three methods, with pet's shorter training.
defaults:
  - override /model: roberta-base

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: cb,copa
      peft: lora,bitfit,sam
      seed: 0,1,2
      peft.embeddings: true

study: fu2023_cpu
budget: 0.5%
data:
  max_length: 256
