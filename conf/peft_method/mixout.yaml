# @package peft
_target_: pet.methods.mixout.Mixout
name: mixout
default_lr: 3.0e-5  # the rate without optimizer.lr, on a model 768 wide
p: 0.7  # the chance that a weight takes its pretrained value in a step
