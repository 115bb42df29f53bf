"""The run folder, its identity and its formats, and wandb. It imports no torch."""
