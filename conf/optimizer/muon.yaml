defaults: [adam, _self_]
name: muon  # Muon orthogonalizes the updates of the backbone's matrices, at AdamW's scale; AdamW updates all else.
momentum: 0.95  # This is the momentum factor; 0 turns momentum off.
