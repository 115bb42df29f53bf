# @package peft
_target_: pet.methods.embeddings.Embeddings
name: embeddings
default_lr: 1.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
