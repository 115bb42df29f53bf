# This is pet's own LSTM encoder-decoder with attention. It has no pretrained weights, so train it with peft=full.
name: lstm
pretrained: false
bpe: 8000
