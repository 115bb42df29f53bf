# @package peft
_target_: pet.methods.l2sp.L2SP
name: l2sp
default_lr: 3.0e-5  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
strength: 0.01  # The penalty is strength / 2 times the squared distance from the pretrained parameters.
