# @package peft
_target_: pet.methods.miss.MiSS
name: miss
default_lr: 1.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
r: null  # The shared shard has this many columns; null derives it from budget, or else uses peft.default_r.
default_r: 16  # This size is used when neither peft.r nor budget is set.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
