# @package _global_
# t5-small translates English to German, untuned and after one epoch of LoRA.
defaults:
  - override /task: multi30k
  - override /model: t5-small

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.epochs: 0,1

study: translation
data:
  max_train_rows: 4000
train:
  select: loss
  eval_every: 125
