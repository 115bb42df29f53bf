# @package peft
_target_: pet.methods.child_tuning.ChildTuning
name: child_tuning
default_lr: 5.0e-4  # the rate without optimizer.lr, on a model 768 wide
density: null  # the share of the eligible weights that train; null takes it from budget, or else from default_density
default_density: 0.005  # without peft.density and budget
quota: tensor  # tensor: the same share of each tensor; global: one ranking over all of them
embeddings: false  # whether word embeddings are eligible, as all other tensors are
burn_in: null  # steps that gather gradients before training; null is one epoch, and at most 600
