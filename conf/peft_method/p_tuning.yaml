# @package peft
_target_: pet.methods.p_tuning.PTuning
name: p_tuning
default_lr: 1.0e-3  # the rate without optimizer.lr, on a model 768 wide
tokens: null  # virtual tokens; null takes it from budget, or else from default_tokens
default_tokens: 20  # without peft.tokens and budget
encoder: mlp  # mlp or lstm
encoder_width: 128  # the hidden size of the encoder
