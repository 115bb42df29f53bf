# @package _global_
# These 1,400 runs repeat fu2023 with all training rows, and with a tenth dropped, a different tenth for each seed.
# They share fu2023's study, because its runs are the first half of these.
defaults: [fu2023, _self_]

hydra:
  sweeper:
    params:
      data.drop: 0,0.1
