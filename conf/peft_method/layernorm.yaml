# @package peft
_target_: pet.methods.layernorm.LayerNorm
name: layernorm
default_lr: 2.0e-3  # the rate without optimizer.lr, on a model 768 wide
