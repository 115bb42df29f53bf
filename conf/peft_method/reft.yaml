# @package peft
_target_: pet.methods.reft.ReFT
name: reft
default_lr: 1.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
r: null  # The edited subspace has this rank; null derives it from budget, or else uses peft.default_r.
default_r: 8  # This rank is used when neither peft.r nor budget is set.
tokens: 8  # This many positions are edited at the start of each row, and as many at its end.
