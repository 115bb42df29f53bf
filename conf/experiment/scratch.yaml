# @package _global_
# A small transformer and its tokenizer are trained from scratch, with Adam and then SGD for the last epoch.
defaults:
  - override /task: multi30k
  - override /model: bart-base
  - override /peft_method: full
  - override /optimizer: adam

study: scratch
task:
  label_smoothing: 0.1
model:
  pretrained: false
  bpe: 4000
  config:
    d_model: 192
    encoder_layers: 2
    decoder_layers: 2
    encoder_attention_heads: 4
    decoder_attention_heads: 4
    encoder_ffn_dim: 768
    decoder_ffn_dim: 768
optimizer:
  weight_decay: 0.0
data:
  max_train_rows: 10000
train:
  epochs: 6
  batch_size: 32
  max_tokens: 1024
  select: loss
  regime:
    - {epoch: 0, lr: 1.0e-3, schedule: inverse_sqrt, warmup: 300}
    - {epoch: 5, optimizer: sgd, lr: 0.02, momentum: 0.9, schedule: linear}
