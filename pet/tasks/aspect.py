"""Aspect sentiment: one class for a sentence and a thing that it mentions, read as a pair of texts."""

from pet.config.task import TaskConfig
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.sources.formats.aspects import PLACEHOLDER
from pet.data.splits import text_key
from pet.errors import UserError
from pet.tasks.classification import Classification


class Aspect(Classification):
    def __init__(self, config: TaskConfig) -> None:
        if not config.text_pair:
            raise UserError("task.kind=aspect needs the column with the aspect. Set task.text_pair.")
        super().__init__(config)

    def read_inputs(self, cells: Cells) -> Row:
        """Make all aspects of a sentence one group, so that they stay in one split."""
        sentence, aspect = cells.texts()
        sentence = sentence.replace(PLACEHOLDER, aspect or "")
        return Row.of(sentence, aspect)._replace(group=text_key(Row.of(sentence)).hex())
