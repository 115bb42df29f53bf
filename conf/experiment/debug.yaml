# @package _global_
# This runs a few steps on a few rows, to check that a set-up works.
study: debug
force: true
data:
  max_train_rows: 64
  max_eval_rows: 32
train:
  max_steps: 4
  log_every: 1
wandb:
  mode: disabled
