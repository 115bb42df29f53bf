# @package peft
_target_: pet.methods.adalora.AdaLoRA
name: adalora
default_lr: 2.0e-3  # the rate without optimizer.lr, on a model 768 wide
r: null  # the mean rank at the end; null takes it from budget, or else from default_r
default_r: 8  # without peft.r and budget
start_ratio: 1.5  # every layer starts with this many times r
alpha: null  # updates are scaled by alpha / the starting rank; null is twice r
dropout: 0.0  # on the input of each update
prune_from: 0.1  # the share of the steps after which the ranks start to fall
prune_until: 0.6  # the share of the steps after which they are final
prune_every: 10  # steps between prunings
orthogonality: 0.1  # the weight of the penalty that keeps the factors orthogonal
targets: [query, value]  # attention, all, or a list of roles and layer names
