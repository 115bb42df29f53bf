# @package peft
_target_: pet.methods.embeddings.Embeddings
name: embeddings
default_lr: 2.0e-4  # the rate without optimizer.lr, on a model 768 wide
