# @package peft
_target_: pet.methods.prompt.Prompt
name: prompt
default_lr: 5.0e-3  # the rate without optimizer.lr, on a model 768 wide
tokens: null  # virtual tokens; null takes it from budget, or else from default_tokens
default_tokens: 20  # without peft.tokens and budget
