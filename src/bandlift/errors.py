"""The one error and the one warning that users are meant to see."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Something the user can mend. The message names the file, the cause and the mend."""


class Caveat(UserWarning):
    """A doubt about a result, such as a guess that had to be made or an input that was not used.

    A cube keeps the same sentences in ``metadata["caveats"]``.
    """


def some_of(names: Sequence[object], most: int = 8) -> str:
    """Return names for a message, with a count in place of those past the first few."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import an optional library, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of bandlift, run: pip install ".[{extra}]"'
        ) from error
