# @package _global_
# This chooses a method for a task: it tunes one of each family at one size, and adds seeds where they are close.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      peft: lora,adapter,sam
      seed: 0,1,2

study: choose
budget: 0.5%
tune: 3
max_seeds: 10
