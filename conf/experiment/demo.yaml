# @package _global_
# A small study that needs no data download: three methods, three seeds, and a verdict.
defaults:
  - override /task: demo
  - override /model: minilm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      peft: lora,bitfit,head
      seed: 0,1,2

study: demo
optimizer:
  lr: 3.0e-3  # higher than the methods' own, for so short a run
train:
  batch_size: 8
  max_steps: 120
  eval_every: 40
