# @package peft
_target_: pet.methods.ia3.IA3
name: ia3
default_lr: 1.0e-2  # This is the default learning rate at hidden size 768; optimizer.lr overrides it.
targets: [key, value, feed_forward_out]  # The method adapts these linear layers: attention, all, or a list of roles and layer names.
