# @package peft
_target_: pet.methods.child_tuning_free.ChildTuningFree
name: child_tuning_free
default_lr: 3.0e-5  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
keep: 0.3  # Each step keeps this share of the gradient's entries, chosen at random.
