defaults: [adam, _self_]
name: radam  # RAdam is rectified Adam, here with decoupled weight decay.
