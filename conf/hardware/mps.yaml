device: mps
