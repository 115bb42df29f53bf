"""One run, from its config to its result. Start at `run`, which tells the whole story."""
