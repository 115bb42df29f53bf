# @package _global_
# This compares eight methods at one size on two tasks, with the same learning rate search. It takes hours on a CPU.
defaults:
  - override /model: minilm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: mrpc,stsb
      peft: full,bitfit,lora,adapter,random,magnitude,child_tuning,sam
      seed: 0,1,2

study: compare_cpu
budget: 0.5%
tune: 3
train:
  epochs: 2
