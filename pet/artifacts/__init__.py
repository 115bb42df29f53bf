"""Artifacts: what training changed, how it is put back into a model, and how a new run starts from it."""
