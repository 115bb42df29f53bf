# @package _global_
# This compares the low-rank methods on a decoder of 0.6B, by answer accuracy and by forgetting. It needs a GPU.
defaults:
  - override /task: gsm8k
  - override /model: qwen3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      peft: lora,dora,pissa,olora,eva,lora_ga,lora_plus,lora_fa
      seed: 0,1,2

study: gsm8k_gpu
budget: 1%
tune: 3
task:
  retain: HuggingFaceH4/no_robots  # These are general chats, of which a sample is scored.
data:
  max_eval_rows: 1319  # This is all of GSM8K's test set.
train:
  epochs: 2
