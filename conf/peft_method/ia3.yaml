# @package peft
_target_: pet.methods.ia3.IA3
name: ia3
default_lr: 5.0e-3  # the rate without optimizer.lr, on a model 768 wide
targets: [key, value, feed_forward_out]  # attention, all, or a list of roles and layer names
