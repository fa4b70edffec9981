"""Settings that check their own type and range."""

from dataclasses import dataclass, field, fields
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, TypeVar

from bandlift.errors import InputError

Value = TypeVar("Value", int, float)

TINY = 1e-300
"""The lower limit of a setting that must be above zero."""


def within(default: Value, low: float, high: float = inf) -> Value:
    """Declare a numeric setting of the same type as its default, from `low` to `high`."""
    return field(default=default, metadata={"range": (low, high)})


def one_of(*choices: str) -> str:
    """Declare a setting that is one of these words, by default the first."""
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class CheckedSettings:
    """A base for settings whose fields are declared by `within` and `one_of`."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if "choices" in item.metadata:
                choices = item.metadata["choices"]
                wanted = None if value in choices else " or ".join(choices)
            else:
                wanted = _unmet(value, isinstance(item.default, int), *item.metadata["range"])
            if wanted:
                raise InputError(f"The setting {item.name} must be {wanted}, not {value!r}.")


def _unmet(value: Any, whole: bool, low: float, high: float) -> str | None:
    """Describe the numbers allowed, unless the value is one."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and low <= value <= high and isfinite(value):
        return None
    lower = "above 0" if low == TINY else f"of at least {low:,g}"
    upper = f" and at most {high:,.10g}" if high < inf else ""
    return f"a {'whole ' if whole else ''}number {lower}{upper}"
