# @package peft
_target_: pet.methods.child_tuning_free.ChildTuningFree
name: child_tuning_free
default_lr: 3.0e-5  # the rate without optimizer.lr, on a model 768 wide
keep: 0.3  # the share of the gradient that each step keeps
