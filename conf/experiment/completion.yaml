# @package _global_
# A chat model is asked to translate, untuned and after one epoch of LoRA. The loss is on its reply.
defaults:
  - override /task: multi30k
  - override /model: smollm2

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.epochs: 0,1

study: completion
task:
  kind: causal
  chat: true
  prompt: "Translate to German: {text}"
  metric: perplexity
  metrics: [token_accuracy]
data:
  max_train_rows: 800
  max_eval_rows: 200
