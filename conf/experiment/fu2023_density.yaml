# @package _global_
# These 1,400 runs measure score and stability against the share of trainable parameters, by fu2023's recipe.
defaults: [fu2023, _self_]

hydra:
  sweeper:
    params:
      peft: random,sam
      budget: 0.02%,0.05%,0.1%,0.2%,0.5%,1%,2%,5%,10%,20%

study: fu2023_density
