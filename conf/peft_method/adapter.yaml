# @package peft
_target_: pet.methods.adapter.Adapter
name: adapter
default_lr: 1.5e-3  # the rate without optimizer.lr, on a model 768 wide
width: null  # of each bottleneck; null takes it from budget, or else from default_width
default_width: 16  # without peft.width and budget
placement: houlsby  # houlsby: after attention and feed-forward; pfeiffer: after feed-forward only
