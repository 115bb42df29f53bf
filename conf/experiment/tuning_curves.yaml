# @package _global_
# These full runs have learning rates half a tuning step apart. experiments/tuning.py replays `tune` on them.
defaults:
  - override /model: tiny

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: stsb,semeval14,mrpc
      peft: lora,adapter,bitfit
      optimizer.lr: 0.0003333,0.0005774,0.001,0.001732,0.003,0.005196,0.009,0.01559,0.027,0.04677,0.081
      seed: 0,1,2

study: tuning_curves
model:
  head_init: null  # From a random head the curves are steep, so that cutting them short is a hard test.
data:
  max_eval_rows: 400
train:
  max_steps: 240
  eval_every: 40
