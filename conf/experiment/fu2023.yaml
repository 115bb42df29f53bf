# @package _global_
# This repeats Table 1 of Fu et al. (AAAI 2023): ten methods, seven tasks and ten seeds. The 700 runs need GPUs.
defaults:
  - override /model: roberta-base

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task: cola,stsb,mrpc,rte,cb,copa,wsc
      peft: full,random,mixout,bitfit,magnitude,adapter,lora,diff_pruning,child_tuning,sam
      seed: range(10)
      # In a sweep's params, each method key goes only to the methods that have it.
      peft.embeddings: true
      peft.burn_in: 600
      peft.dense_steps: 500
      peft.dense_lr_share: 1

study: fu2023
budget: 0.5%
method_lrs: {random: 1.0e-4, magnitude: 1.0e-4, diff_pruning: 1.0e-4, child_tuning: 1.0e-4, sam: 1.0e-4}
model:
  head_init: null  # The paper's heads start from random weights.
data:
  max_length: 256
train:
  batch_size: 16
  eval_every: 500
  patience: 40
  min_steps: 20000
  # Early stopping ends a run, so the learning rate has no last step to decay toward. The next three keys are pet's choice.
  max_steps: 100000
  schedule: constant
  warmup: 500
