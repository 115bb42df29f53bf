# @package peft
_target_: pet.methods.l2sp.L2SP
name: l2sp
default_lr: 3.0e-5  # the rate without optimizer.lr, on a model 768 wide
strength: 0.01  # the penalty is strength / 2 times the squared distance
