# @package peft
_target_: pet.methods.adapter.Adapter
name: adapter
default_lr: 1.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
width: null  # Each adapter has this bottleneck size; null derives it from budget, or else uses peft.default_width.
default_width: 16  # This bottleneck size is used when neither peft.width nor budget is set.
placement: houlsby  # Adapters follow both attention and feed-forward layers (houlsby), or feed-forward layers only (pfeiffer).
