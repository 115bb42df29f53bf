# @package peft
_target_: pet.methods.other.Other
name: other
default_lr: 1.0e-3  # the rate without optimizer.lr, on a model 768 wide
type: LOHA  # one of peft's PeftType names; give its own options as further keys, such as peft.r=4
targets: [query, value]  # attention, all, or a list of roles and layer names
