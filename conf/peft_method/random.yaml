# @package peft
_target_: pet.methods.random.Random
name: random
default_lr: 3.0e-3  # the rate without optimizer.lr, on a model 768 wide
density: null  # the share of the eligible weights that train; null takes it from budget, or else from default_density
default_density: 0.005  # without peft.density and budget
quota: tensor  # tensor: the same share of each tensor; global: one ranking over all of them
embeddings: false  # whether word embeddings are eligible, as all other tensors are
