# @package peft
_target_: pet.methods.sam.SAM
name: sam
default_lr: 1.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
density: null  # This share of the eligible parameters trains; null derives it from budget, or else uses peft.default_density.
default_density: 0.005  # This density is used when neither peft.density nor budget is set.
quota: tensor  # With tensor, every tensor trains the same share of its entries; global ranks all tensors together.
embeddings: false  # If true, word embeddings are eligible for training, as all other tensors are.
burn_in: null  # Gradients are gathered for this many steps to choose the parameters; null is one epoch, and at most 600 steps.
