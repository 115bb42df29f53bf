# @package peft
_target_: pet.methods.pissa.PiSSA
name: pissa
default_lr: 1.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
r: null  # Each low-rank update has this rank; null derives it from budget, or else uses peft.default_r.
default_r: 8  # This rank is used when neither peft.r nor budget is set.
alpha: null  # Updates are scaled by alpha / r; null is twice the rank, or 16 under peft.rslora.
dropout: 0.0  # This dropout probability applies to the input of each low-rank update.
rslora: false  # If true, updates are scaled by alpha / sqrt(r) in place of alpha / r.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
