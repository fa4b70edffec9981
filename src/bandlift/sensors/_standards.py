"""The bundled reference tables: the CIE observer and illuminants, and the ColorChecker."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from bandlift._aliases import Floats


@cache
def _tables() -> Any:
    return json.loads((files("bandlift") / "data/colorimetry.json").read_bytes())["tables"]


def standard_table(name: str) -> tuple[Floats, Floats]:
    """Return a table's wavelengths in nm, and its values with wavelength as the last axis."""
    table = _tables()[name]
    values = np.array(table["values"])
    return table["start"] + table["step"] * np.arange(values.shape[-1]), values


def tabulated_illuminants() -> list[str]:
    """Return the names of the CIE illuminants that have a table."""
    return [name.removeprefix("lamp ") for name in _tables() if name.startswith("lamp ")]
