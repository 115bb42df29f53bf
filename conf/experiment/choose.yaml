# @package _global_
# For a task and no opinion: a method of each family at one size, tuned, with further seeds for the contenders.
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
