defaults: [adam, _self_]
name: adamw  # AdamW is Adam with decoupled weight decay.
