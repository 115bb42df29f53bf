# @package peft
_target_: pet.methods.full.Full
name: full
default_lr: 3.0e-5  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
