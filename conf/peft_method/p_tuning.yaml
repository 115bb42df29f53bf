# @package peft
_target_: pet.methods.p_tuning.PTuning
name: p_tuning
default_lr: 3.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
tokens: null  # The method adds this many virtual tokens; null derives it from budget, or else uses peft.default_tokens.
default_tokens: 20  # This many virtual tokens are used when neither peft.tokens nor budget is set.
encoder: mlp  # The prompt encoder is an mlp or an lstm.
encoder_width: 128  # This is the hidden size of the prompt encoder.
