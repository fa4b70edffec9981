"""The settings of a photo or video method: declared once, and checked wherever they come from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, Self, TypeVar

from bandlift.errors import InputError

Number = TypeVar("Number", int, float, None)
Choice = TypeVar("Choice", str, int)

TINY = 1e-300
"""The lower limit of a setting that must be above zero."""


def within(default: Number, low: float, high: float = inf) -> Number:
    """Declare a number from `low` to `high`, which must be whole if the default is an `int`.

    A default of None leaves the method to choose the value.
    """
    return field(default=default, metadata={"range": (low, high)})


def one_of(*choices: Choice) -> Choice:
    """Declare a setting that is one of these words or numbers, by default the first."""
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class CheckedSettings:
    """The base of a method's settings: a frozen dataclass in which every field has a default.

    Declare a field with `within` or `one_of`, or give it a plain default, such as False.

    Example:
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Settings(CheckedSettings):
        ...     rank: int = within(3, 1, 30)
        >>> Settings.of("basis", {"rank": "5"})
        Settings(rank=5)
    """

    @classmethod
    def of(cls, method: str, given: Mapping[str, Any]) -> Self:
        """Return a method's settings from a user's values, which may be the command line's text.

        Raises:
            InputError: If a name is unknown or a value is not allowed.
        """
        defaults = {item.name: item.default for item in fields(cls)}
        for name in given:
            if name not in defaults:
                known = ", ".join(f"{key}={default}" for key, default in defaults.items())
                raise InputError(
                    f"The method {method} has no setting {name!r}. It has {known or 'none'}."
                )
        return cls(**{name: _parsed(value, defaults[name]) for name, value in given.items()})

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if wanted := _unmet_requirement(item, value):
                raise InputError(f"The setting {item.name} must be {wanted}, not {value!r}.")


def _parsed(value: Any, default: Any) -> Any:
    """Read text as the default's type. Text that cannot be read is left for the check to refuse."""
    if isinstance(value, str) and isinstance(default, bool):
        return {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value) if default is None else type(default)(value)
    return value


def _unmet_requirement(item: Field[Any], value: Any) -> str | None:
    """Describe what a setting allows, or return None if it allows this value."""
    if isinstance(item.default, bool):
        return None if value in (True, False) else "true or false"
    if choices := item.metadata.get("choices"):
        return None if value in choices else " or ".join(map(str, choices))
    if "range" not in item.metadata or (value is None and item.default is None):
        return None
    (low, high), is_whole = item.metadata["range"], isinstance(item.default, int)
    is_number = isinstance(value, Integral if is_whole else Real) and not isinstance(value, bool)
    if is_number and low <= value <= high and isfinite(value):
        return None
    lower = "above 0" if low == TINY else f"of at least {low:,g}"
    upper = f" and at most {high:,.10g}" if high < inf else ""
    return f"a {'whole ' if is_whole else ''}number {lower}{upper}"
