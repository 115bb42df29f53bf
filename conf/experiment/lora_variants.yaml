# @package _global_
# This compares LoRA with three of its variants at one rank, after the same search for each one's learning rate.
defaults:
  - override /task: stsb
  - override /model: minilm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      peft: lora,dora,pissa,lora_plus
      seed: 0,1,2

study: lora_variants
tune: 3
train:
  epochs: 3
