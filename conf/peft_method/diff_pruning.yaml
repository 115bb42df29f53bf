# @package peft
_target_: pet.methods.diff_pruning.DiffPruning
name: diff_pruning
default_lr: 3.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
density: null  # This share of the eligible parameters trains; null derives it from budget, or else uses peft.default_density.
default_density: 0.005  # This density is used when neither peft.density nor budget is set.
quota: tensor  # With tensor, every tensor trains the same share of its entries; global ranks all tensors together.
embeddings: false  # If true, word embeddings are eligible for training, as all other tensors are.
dense_steps: null  # The dense phase lasts this many steps; null is one epoch, and at most 600 steps.
dense_lr_share: 0.06  # The dense phase updates every parameter, so its learning rate is only this share of optimizer.lr.
gate_lr: 0.1  # This is the learning rate of the gates.
l0_penalty: 1.25e-7  # Each open gate adds this much to the loss.
