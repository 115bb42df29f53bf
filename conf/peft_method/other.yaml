# @package peft
_target_: pet.methods.other.Other
name: other
default_lr: 1.0e-3  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
type: LOHA  # This is one of peft's PeftType names; give that method's own options as further keys, such as peft.r=4.
alpha_ratio: 2.0  # Where the type scales by alpha / r as LoRA does, and no alpha is given, alpha is this many times the rank.
targets: all  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
