# @package peft
_target_: pet.methods.layernorm.LayerNorm
name: layernorm
default_lr: 1.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
