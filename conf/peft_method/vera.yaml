# @package peft
_target_: pet.methods.vera.VeRA
name: vera
default_lr: 3.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
r: null  # The shared random matrices have this rank; null derives it from budget, or else uses peft.default_r.
default_r: 256  # This rank is used when neither peft.r nor budget is set.
d_initial: 0.1  # The trainable vector between the two shared matrices starts at this value.
dropout: 0.0  # This dropout probability applies to the input of each low-rank update.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
