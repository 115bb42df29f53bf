name: adam  # Adam adds weight decay to the gradient.
betas: [0.9, 0.999]  # These are the decay rates of the running averages of the gradient and of its square.
eps: 1.0e-8  # This term is added to the update's denominator, for numerical stability.
