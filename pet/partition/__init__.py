"""From a profile of a model's blocks to pipeline stages. Imports no torch."""
