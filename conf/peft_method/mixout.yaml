# @package peft
_target_: pet.methods.mixout.Mixout
name: mixout
default_lr: 3.0e-5  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
p: 0.7  # In each step, a parameter takes its pretrained value with this probability.
