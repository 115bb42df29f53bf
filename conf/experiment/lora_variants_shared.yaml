# @package _global_
# This repeats lora_variants without a search. All four methods get LoRA's default learning rate for minilm.
defaults: [lora_variants, _self_]

study: lora_variants_shared
tune: null
optimizer:
  lr: 6.0e-4
