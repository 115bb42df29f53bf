name: sgd  # SGD needs optimizer.lr, because the methods' default learning rates are for Adam.
momentum: 0.9  # This is the momentum factor; 0 turns momentum off.
