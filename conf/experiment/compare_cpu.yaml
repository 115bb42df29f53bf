# @package _global_
# This compares eight methods from all the families on three tasks: at one size, tuned, and with more seeds where
# they are close. It takes hours on a CPU.
defaults:
  - override /model: minilm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: mrpc,stsb,banking77
      peft: full,bitfit,lora,ia3,adapter,reft,sam,prefix
      seed: 0,1,2

study: compare_cpu
budget: 0.5%
tune: 3
max_seeds: 4
train:
  epochs: 2
