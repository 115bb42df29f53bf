# @package peft
_target_: pet.methods.parallel_adapter.ParallelAdapter
name: parallel_adapter
default_lr: 3.0e-4  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
width: null  # Each adapter has this bottleneck size; null derives it from budget, or else uses peft.default_width.
default_width: 32  # This bottleneck size is used when neither peft.width nor budget is set.
scale: 4.0  # Each adapter's output is multiplied by this.
