# @package peft
_target_: pet.methods.dora.DoRA
name: dora
default_lr: 5.0e-4  # the rate without optimizer.lr, on a model 768 wide
r: null  # the rank of each update; null takes it from budget, or else from default_r
default_r: 8  # without peft.r and budget
alpha: null  # updates are scaled by alpha / r; null is twice the rank, or 16 under rslora
dropout: 0.0  # on the input of each update
rslora: false  # scale by alpha / sqrt(r) instead
targets: [query, value]  # attention, all, or a list of roles and layer names
