# This is pet's own LSTM encoder-decoder with attention. It has no pretrained weights, so all of it trains.
defaults:
  - override /peft_method@_global_.peft_method: full

name: lstm
pretrained: false
bpe: 8000
