# @package peft
_target_: pet.methods.head.Head
name: head
default_lr: 5.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
