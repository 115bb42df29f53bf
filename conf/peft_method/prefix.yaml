# @package peft
_target_: pet.methods.prefix.Prefix
name: prefix
default_lr: 1.0e-2  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
tokens: null  # The method adds this many virtual tokens; null derives it from budget, or else uses peft.default_tokens.
default_tokens: 20  # This many virtual tokens are used when neither peft.tokens nor budget is set.
