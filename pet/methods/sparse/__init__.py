"""The sparse core: k chosen weights move, and gradients, optimizer state and files all have size k.

A method on it only says how to score the weights. Fu et al. 2023, "On the Effectiveness of
Parameter-Efficient Fine-Tuning".
"""

from pet.methods.sparse.method import BurnIn, Sparse, prelude_steps

__all__ = ["BurnIn", "Sparse", "prelude_steps"]
