"""Heads: what a kind of task asks of the model. They import torch only when they compute."""

from pet.models.heads.base import TaskHead
from pet.models.heads.classification import ChoiceHead, ClassificationHead
from pet.models.heads.generative import CausalHead, GenerativeHead
from pet.models.heads.likelihood import LikelihoodHead
from pet.models.heads.modules import LinearHead, ModuleHead, PooledHead
from pet.models.heads.seq2seq import Seq2SeqHead
from pet.models.heads.tokens import AnswerHead, TaggingHead

__all__ = [
    "AnswerHead",
    "CausalHead",
    "ChoiceHead",
    "ClassificationHead",
    "GenerativeHead",
    "LikelihoodHead",
    "LinearHead",
    "ModuleHead",
    "PooledHead",
    "Seq2SeqHead",
    "TaggingHead",
    "TaskHead",
]
