"""`budget`: a share of the backbone's parameters, or a count."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from pet.errors import UserError


@dataclass(frozen=True)
class Budget:
    amount: Decimal
    is_percentage: bool

    @classmethod
    def parse(cls, value: str | float) -> Self:
        if match := re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d{1,2})?) ?(%?)", str(value)):
            amount = Decimal(match[1])
            if 0 < amount <= 100 if match[2] else amount > 0 and amount == int(amount):
                return cls(amount, bool(match[2]))
        raise UserError(
            f"budget={value} is not valid. Give a share of the backbone with its sign, as in budget=0.5%, "
            "or a whole number of parameters, as in budget=300000."
        )

    def limit(self, backbone_size: int) -> int:
        return max(1, math.floor(self.amount * backbone_size / 100 if self.is_percentage else self.amount))

    def __str__(self) -> str:
        return f"{self.amount.normalize():f}{'%' if self.is_percentage else ''}"
