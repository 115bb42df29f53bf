"""The autoencoder for a knowledge graph's facts, each as its head, a token for its relation, and its tail."""

import re

from pet.config.task import column_names
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.spelling import label_key
from pet.errors import did_you_mean
from pet.tasks.autoencoder import Autoencoder

# People wrote PersonX, Person X, person x and PersonXs.
_PERSON = re.compile(r"\bperson(?: ?([xyz])\b|([xyz])(s)\b)", re.IGNORECASE)


class Facts(Autoencoder):
    def read_inputs(self, cells: Cells) -> Row:
        """Read a fact. A row to predict for may also be one text, with the relation's token in it."""
        columns = column_names(self.config.text)
        if len(columns) != 3 or (cells.is_new and not cells.find(columns[1])):
            if " @@ " in (text := cells.texts()[0]):
                raise ValueError(
                    "this line has ATOMIC's layout, and the file's first has not. Use one layout."
                )
            return Row.of(self._with_tokens(text))
        head, relation, tail = (cells.text(cells.value(name, "task.text"), name) for name in columns)
        token, known = f"<{relation.strip('<> ').lower()}>", self.config.added_tokens
        if token not in known:
            raise ValueError(
                f"the relation {relation!r:.40} has no token.{did_you_mean(token, known)} "
                f"Fix it, or add {token} to task.added_tokens."
            )
        head = self._with_tokens(head)
        return Row({"text": f"{head} {token} {self._with_tokens(tail)}"}, group=label_key(head))

    def _with_tokens(self, text: str) -> str:
        """Spell the added tokens so that the tokenizer finds them."""
        text = _PERSON.sub(lambda m: f"person{m[2].lower()}'s" if m[3] else f"person{m[1].lower()}", text)
        known = self.config.added_tokens
        text = re.sub(
            r"<\w+>", lambda found: found[0].lower() if found[0].lower() in known else found[0], text
        )
        return " ".join(text.split())
