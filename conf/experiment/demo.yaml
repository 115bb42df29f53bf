# @package _global_
# This small study needs no data download. It runs three methods with three seeds, and ends with a verdict.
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
train:
  batch_size: 8
  max_steps: 120
  eval_every: 40
