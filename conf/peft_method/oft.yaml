# @package peft
_target_: pet.methods.oft.OFT
name: oft
default_lr: 3.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
block_size: null  # Each rotated block has this size; null derives it from budget, or else uses peft.default_block_size.
default_block_size: 16  # This block size is used when neither peft.block_size nor budget is set.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
