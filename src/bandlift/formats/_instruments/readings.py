"""What each form's reader is given and returns, and the steps that they share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.errors import InputError
from bandlift.formats._tables.cells import check_table_size, is_text, read_text, text_rows
from bandlift.formats._tables.table import Table, sorted_table

Measure: TypeAlias = Literal["", "reflectance", "transmittance", "power", "photons", "counts"]
Columns: TypeAlias = str | int | Sequence[str | int]

_MOST_DETECTORS = 10
PER_CENT = 100.0
BRIGHTEST_PER_CENT = 150
"""Gloss and fluorescence take a sample past 100%, but not this far at most wavelengths."""


class Unclear(InputError):
    """The user must say which columns are spectra, or on what scale."""


@dataclass(frozen=True)
class Source:
    """A file, and what the user has said of it."""

    path: Path
    wavelengths: Floats | None = None
    columns: Columns | None = None

    @cached_property
    def text(self) -> str:
        """Its contents, with every line ending in a line feed."""
        return re.sub(r"\r\n?", "\n", read_text(self.path))

    @cached_property
    def data(self) -> bytes:
        """Its contents, undecoded."""
        check_table_size(self.path, self.path.stat().st_size)
        return self.path.read_bytes()

    def setting(self, name: str) -> str:
        """Return the value in a header line such as ``name: value``. The name is a pattern."""
        line = re.search(rf'(?im)^[ "]*(?:{name})[ "]*[:=,;\t](.*)', self.text[:8192])
        return line[1].strip(' \t",;') if line else ""


@dataclass(frozen=True)
class Readings:
    """A file's spectra, and what it declares of them.

    Attributes:
        table: The values as the file has them, or the ratio to its own reference.
        measure: What they are, or ``""`` if it does not say.
        white: What a perfect white reads, such as 1 or 100, or None if it does not say.
        is_relative: Whether they are a reflectance times an unknown factor.
        may_be_fraction: False for a program that never writes reflectance as 0-1.
        doubts: Caveats, each a phrase that goes on from the file's name.
        fields: Other facts about each spectrum, such as its place in a chart.
        keywords: Facts about the whole file.
        form: The name of the file's form.
    """

    table: Table
    measure: Measure = ""
    white: float | None = None
    is_relative: bool = False
    may_be_fraction: bool = True
    doubts: tuple[str, ...] = ()
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keywords: Mapping[str, str] = field(default_factory=dict)
    form: str = ""

    @property
    def is_light(self) -> bool:
        """Whether they measure light itself, and not a surface or a filter."""
        return self.measure in ("power", "photons", "counts")


def instrument_table(
    source: Source,
    wavelengths: Floats,
    values: Array,
    labels: Sequence[str] = (),
    left_out: Sequence[str] = (),
) -> Table:
    """Return one spectrum or several as a table. A wavelength that is repeated counts once."""
    values = np.atleast_2d(values).astype(float)
    grid, first = np.unique(np.round(wavelengths.astype(float), 2), return_index=True)
    values = np.where(np.isfinite(values), values, np.nan)[:, first]
    names = list(labels) or [""] * len(values)
    return sorted_table(str(source.path), grid, values, names).noting(*left_out)


def read_block(text: str, path: Path) -> tuple[list[str], Floats]:
    """Return the heading and the numbers of each column, from the first run of numeric rows.

    The numbers are (columns, rows). Text among them, such as a sign for infinity, is NaN.
    """
    rows = [row for row in text_rows(text, path) if row]
    lines = [line for line, row in enumerate(rows) if isinstance(row[0], float)]
    if not lines:
        raise InputError(f"{path} has a header but no values. Export it again.")
    block = rows[lines[0] : lines[-1] + 1]
    width = max(map(len, block))
    for row in block:
        if len(row) != width or not isinstance(row[0], float):
            raise InputError(
                f"{path} is cut short or damaged at the row that starts {row[0]!r:.40}, which "
                f"should have {width} numbers. Copy or export it again."
            )
    header = [row for row in rows[: lines[0]][-2:] if len(row) == width]
    headings = [" ".join(str(row[c]) for row in header if is_text(row[c])) for c in range(width)]
    numbers = [[cell if isinstance(cell, float) else np.nan for cell in row] for row in block]
    return headings, np.array(numbers).T


def missing_rows(declared: str, found: int) -> tuple[str, ...]:
    """Return a doubt if a header's count of rows is more than the file has."""
    if declared.isdecimal() and float(declared) > found:
        return (f"has {found} of the {declared:.9} rows that it declares, so it may be cut short",)
    return ()


def ratio(sample: Array, reference: Array, dark: Array | float = 0.0) -> Floats:
    """Return the sample's signal over the reference's, or NaN where the reference has none."""
    with np.errstate(all="ignore"):
        values = np.divide(sample - dark, reference - dark, dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def without_overlaps(wavelengths: Floats) -> Mask:
    """Return which rows to keep where one detector's range steps back into the one before.

    Each gives way at the middle of their overlap, as both are noisiest at their own ends.
    """
    kept = np.ones(len(wavelengths), bool)
    starts = np.flatnonzero(np.diff(wavelengths) < 0) + 1
    if len(starts) >= _MOST_DETECTORS:
        raise ValueError("its wavelengths are out of order")
    for start in starts:
        middle = (wavelengths[start - 1] + wavelengths[start]) / 2
        kept[:start] &= wavelengths[:start] <= middle
        kept[start:] &= wavelengths[start:] > middle
    return kept


def is_in_counts(values: Floats) -> bool:
    """Whether values are too large to be a reflectance in per cent."""
    return bool(np.mean(values > BRIGHTEST_PER_CENT) > 0.5)


def absorbance_error(path: Path) -> InputError:
    """Return the refusal of a file that holds absorbance alone."""
    return InputError(
        f"{path} holds absorbance, which is logarithmic. Save the reflectance, 10 ** -absorbance."
    )
