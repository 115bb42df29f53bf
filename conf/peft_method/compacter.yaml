# @package peft
_target_: pet.methods.compacter.Compacter
name: compacter
default_lr: 3.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
width: null  # Each adapter has this bottleneck size; null derives it from budget, or else uses peft.default_width.
default_width: 24  # This bottleneck size is used when neither peft.width nor budget is set.
placement: houlsby  # Adapters follow both attention and feed-forward layers (houlsby), or feed-forward layers only (pfeiffer).
n: 4  # Each matrix is a sum of this many Kronecker products; it must divide the width and the hidden size.
