"""Processes, signals, logs, files, the cache, the hub and randomness. Nothing here knows of a run."""
