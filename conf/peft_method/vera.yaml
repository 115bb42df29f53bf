# @package peft
_target_: pet.methods.vera.VeRA
name: vera
default_lr: 1.0e-2  # the rate without optimizer.lr, on a model 768 wide
r: null  # the rank of the shared matrices; null takes it from budget, or else from default_r
default_r: 256  # without peft.r and budget
d_initial: 0.1  # the first value of the vector between the two matrices
dropout: 0.0  # on the input of each update
targets: [query, value]  # attention, all, or a list of roles and layer names
