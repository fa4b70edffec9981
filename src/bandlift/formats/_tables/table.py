"""Spectra against wavelength, and how to tell which numbers are the wavelengths."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bandlift._aliases import Floats
from bandlift._limits import MAX_BANDS
from bandlift._wavelengths import sorted_grid
from bandlift.errors import InputError

_WAVELENGTH_NAME = re.compile(
    r"wave ?_?len|lambda|wellenl|longueur|longitud de|lunghezza|golflengte|nanomet|micromet|micron"
    r"|λ|波長|波长|(?<![a-z])(?:waves?|wls?|wvl?|wav|bands)(?![a-z])|^\W*(?:nm|[uµμ]m)\W*$",
    re.IGNORECASE,
)
_ANGSTROMS = re.compile(r"[aå]ngstr|[(\[ ]å|[(\[]a[)\]]", re.IGNORECASE)
_OTHER_AXIS = re.compile(r"wave ?_?number|cm\W{0,2}[-⁻]|1/cm|(?-i:\beV\b)", re.IGNORECASE)
_NOT_A_LENGTH = re.compile(rf"{_OTHER_AXIS.pattern}|pixel|\bpx\b|hz\b", re.IGNORECASE)
_SPREAD = re.compile(
    r"(?<![a-z])(?:(?:std?|standard)[\W_]{0,2}(?:dev(?:iation)?|err(?:or)?)|std?|sd|sem|sigma"
    r"|err(?:or)?|uncertainty)(?![a-z])",
    re.IGNORECASE,
)
_TOTALS = ("total", "totals", "sum")
# What instruments and the USGS library write for a missing value. The last stands for any lower.
_NO_DATA = (-999, -9999, -32768, -1e30)


@dataclass(frozen=True)
class Table:
    """Spectra as a file gives them.

    Attributes:
        wavelengths: Ascending, in nm.
        values: (spectra, wavelengths), NaN where a cell is empty.
        labels: Each spectrum's name, or ``""``.
        caption: The titles, headings and comments, which may state a quantity or a unit.
        own_ranges: Whether each spectrum came with its own wavelengths, and is NaN beyond them.
        unfilled: The headings that have no numbers under them.
        left_out: What the file has besides, such as other columns.
        full_headings: Each spectrum's name with its unit, where the header has several rows.
    """

    wavelengths: Floats
    values: Floats
    labels: tuple[str, ...]
    caption: str = ""
    own_ranges: bool = False
    unfilled: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    full_headings: tuple[str, ...] = ()

    @property
    def headings(self) -> tuple[str, ...]:
        """All that the header says of each spectrum."""
        return self.full_headings or self.labels

    def headed(self, headings: Iterable[str]) -> "Table":
        """Return the table with these headings, one for each spectrum."""
        return replace(self, full_headings=tuple(headings))

    def noting(self, *left_out: str) -> "Table":
        """Return the table with more things named as left out."""
        return replace(self, left_out=self.left_out + left_out)

    def only(self, indices: Iterable[int]) -> "Table":
        """Return these spectra, and name the others as left out."""
        kept = list(indices)
        others = sorted(set(range(len(self.labels))) - set(kept))
        return replace(
            self.noting(*(self.labels[index] or f"column {index + 1}" for index in others)),
            values=self.values[kept],
            labels=tuple(self.labels[index] for index in kept),
            full_headings=tuple(self.headings[index] for index in kept),
        )

    def without_empty_bands(self, name: str) -> "Table":
        """Return the table without the wavelengths at which no spectrum has a value."""
        kept = ~np.isnan(self.values).all(axis=0)
        if np.count_nonzero(kept) < 2:
            raise InputError(f"{name} has values at fewer than two wavelengths. Export it again.")
        table = replace(self, wavelengths=self.wavelengths[kept], values=self.values[:, kept])
        return self if kept.all() else table.noting(f"{np.sum(~kept)} bands with no data")

    def complete_values(self, name: str) -> Floats:
        """Return the values, zero beyond a spectrum's own range, or refuse a gap by its place."""
        if self.own_ranges:
            return np.nan_to_num(self.values)
        for index, band in np.argwhere(~np.isfinite(self.values))[:1]:
            raise InputError(
                f"{name} has no value at {self.wavelengths[band]:g} nm for "
                f"{self.labels[index] or f'spectrum {index + 1}'}. "
                "Fill the gap, with 0 if there is no response."
            )
        return self.values


def make_table(
    name: str, wavelengths: Floats, values: Floats, labels: list[str], headings: Iterable[str] = ()
) -> Table:
    """Return a `sorted_table` of spectra alone."""
    table = Table(wavelengths, values, tuple(labels)).headed(headings)
    table = table.only(_spectra_among(wavelengths, values, labels) or range(len(labels)))
    ordered = sorted_table(name, wavelengths, table.values, list(table.labels))
    return ordered.headed(table.headings).noting(*table.left_out)


def sorted_table(name: str, wavelengths: Floats, values: Floats, labels: list[str]) -> Table:
    """Return a `Table` in ascending order, without empty or repeated rows."""
    values = np.where(np.isin(values.clip(_NO_DATA[-1]), _NO_DATA), np.nan, values)
    table = Table(wavelengths, values, tuple(labels)).without_empty_bands(name)
    order = np.argsort(table.wavelengths, kind="stable")
    grid, values = table.wavelengths[order], table.values[:, order]
    new = np.r_[True, (np.diff(grid) > 0) | (values[:, 1:] != values[:, :-1]).any(axis=0)]
    if new.sum() > MAX_BANDS:
        raise InputError(
            f"{name} has {new.sum():,} wavelengths, past the limit of {MAX_BANDS:,}. Bin them."
        )
    return replace(table, wavelengths=sorted_grid(grid[new], name)[0], values=values[:, new])


def _spectra_among(wavelengths: Floats, values: Floats, labels: list[str]) -> list[int]:
    """Pass over a final total, error bars, and the wavelengths given again in any unit."""
    peaks = np.fmax.reduce(values, axis=1)
    names = [re.sub(r"[\W_]|mean|average", "", _SPREAD.sub("", name).lower()) for name in labels]

    def is_spread(index: int) -> bool:
        # "Std" may also be a standard's own spectrum, so it must be small beside its subject.
        subjects = peaks[[names[index] in ("", name) for name in names]]
        return bool(peaks[index] < np.fmax.reduce(subjects) / 2)

    def is_spectrum(index: int, label: str) -> bool:
        is_total = 1 < index == len(labels) - 1 and label.lower().strip(" :") in _TOTALS
        is_axis = _OTHER_AXIS.search(label) or np.array_equal(values[index], wavelengths)
        return not (is_total or is_axis or (_SPREAD.search(label) and is_spread(index)))

    return [index for index, label in enumerate(labels) if is_spectrum(index, label)]


def names_wavelength(heading: str) -> bool:
    """Whether a heading or a variable's name says that it holds wavelengths."""
    return bool(_WAVELENGTH_NAME.search(heading)) and not _NOT_A_LENGTH.search(heading)


def counts_rows(numbers: Floats) -> bool:
    """Whether these numbers are just 0, 1, 2... or 1, 2, 3..."""
    return len(numbers) > 2 and numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))


def is_even(numbers: Floats) -> bool:
    """Whether the distinct numbers are spaced about equally."""
    steps = np.diff(np.unique(numbers))
    return len(steps) > 1 and bool(steps.max() < 1.5 * steps.min())


def in_nanometres(numbers: Floats, heading: str = "") -> Floats | None:
    """Return numbers as nm if they can be wavelengths of light in nm, µm, m or stated Å."""
    if len(numbers) < 2 or counts_rows(numbers) or _NOT_A_LENGTH.search(heading):
        return None
    for factor in (0.1,) if _ANGSTROMS.search(heading) else (1, 1e3, 1e9):
        if numbers.min() >= 100 / factor and numbers.max() <= 30_000 / factor:
            return np.round(numbers * factor, 6)
    return None
