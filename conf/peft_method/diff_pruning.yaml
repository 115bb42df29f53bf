# @package peft
_target_: pet.methods.diff_pruning.DiffPruning
name: diff_pruning
default_lr: 5.0e-4  # the rate without optimizer.lr, on a model 768 wide
density: null  # the share of the eligible weights that train; null takes it from budget, or else from default_density
default_density: 0.005  # without peft.density and budget
quota: tensor  # tensor: the same share of each tensor; global: one ranking over all of them
embeddings: false  # whether word embeddings are eligible, as all other tensors are
dense_steps: null  # the length of the dense phase; null is one epoch, and at most 600
dense_lr_share: 0.06  # the dense phase moves every weight, and so trains at this share of optimizer.lr
gate_lr: 0.1  # the rate of the gates
l0_penalty: 1.25e-7  # the cost of each open gate
