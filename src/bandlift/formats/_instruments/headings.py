"""What a table's headings say: which columns are spectra, of what, and on what scale."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from bandlift.errors import InputError, some_of
from bandlift.formats._instruments.readings import (
    PER_CENT,
    Measure,
    Readings,
    Source,
    Unclear,
    absorbance_error,
    is_in_counts,
    ratio,
)
from bandlift.formats._tables.table import Table

# Tried in this order.
_MEASURES: dict[Measure, str] = {
    "reflectance": r"reflect(?!or)|reflex|remission|% ?R\b|\bR ?[(\[]?%",
    "transmittance": r"transmi[st]|% ?T\b|\bT ?[(\[]?%",
    "photons": r"[uµμ]mol\b|mol[ /·*]*[ms]\b|photons?\b|quant(a|um(?! eff))\b|\bp?pfd\b",
    "counts": r"\bcounts\b|(?-i:\bDN\b)",
    "power": r"radiance|\b(ir)?rad\.|\birr\.|\bpower\b|(?-i:\b[mµμu]?W(att)? ?(/|c?m\W?\W?2))",
}
# Titles and settings mention lamps and lasers too, so they must be more specific than a heading.
_TITLES: dict[Measure, str] = {
    "reflectance": r"reflect(?!or)|% ?R\b",
    "transmittance": r"transmi[st]|% ?T\b",
    "photons": r"[uµμ]mol[ /·^()ms⁻¹²12-]{2,16}nm",
    "power": r"radiance|(spectral|relative) power|\bcounts\b|\bW ?/",
}
_ABSORBANCE = re.compile(r"absorbance|optical density|log ?\(?1/R|^(?-i:Abs)\W*$", re.IGNORECASE)
# A number before the sign makes it part of a name, as in "18% grey".
_PER_CENT = re.compile(r"(?<!\d)(?<!\d )(%|per ?cent)|\bpct\b", re.IGNORECASE)
_PER_CENT_TITLE = re.compile(
    r"\b(reflect\w*|transmi\w*|units?|values)\W{1,4}(in )?(%|per ?cent)"
    r"|(?<![\d#])(?<!\d )(%|per ?cent) ?(reflect|transmi|[RT]\b)",
    re.IGNORECASE,
)
_FRACTION = re.compile(r"\b0 ?(-|\u2013|to|\.\.) ?1[)\]]|\[1(\.0)?\]|\bfraction\b", re.IGNORECASE)
_ROLES = {
    "dark": r"dark( current| ref\w*)?|background",
    "reference": r"(white )?ref(erence)?|white|blank",
    "sample": r"sample|raw|scope|target|signal|counts|intensity",
    "result": r"processed|result",
}
_UNIT = re.compile(r"[(\[].*|\b(spectrum|data)\b|(?<=\w )counts|[\W\d_]+$", re.IGNORECASE)
_SETTING = re.compile(
    r"\b(id|no|nr|number|index|scan|time|exposure|gain|temp\w*)\b|^sample$", re.IGNORECASE
)
_RELATIVE = re.compile(r"\(relative( reflectance)?\)$")
_IDEAL_LEVELS = (0, 1, 100)
_MOST_STEPS = 5  # The columns that a spectrometer writes for one measurement.

OWN_UNITS = re.compile(
    r" \(((relative )?(reflectance|transmittance)( 0-1)?|radiance|relative|0-1)\)$"
)
"""How the headings end in the tables that `write_spectra` writes."""


def interpret(table: Table, source: Source) -> Readings:
    """Return the spectra of a plain table, without the readings that they were made from."""
    if source.columns is not None:
        return as_headed(table, source, [])
    if all(OWN_UNITS.search(label) for label in table.labels):
        return as_headed(table, source, list(range(len(table.labels))))
    count = len(table.labels)
    table = _without_settings(table, source)
    roles = [_role(heading) for heading in table.headings]
    if sorted(roles) == ["dark", "reference", "sample"] and is_in_counts(
        table.values[roles.index("reference")]
    ):
        sample, white, dark = (
            table.values[roles.index(r)] for r in ("sample", "reference", "dark")
        )
        doubt = "has no result column, so it is read as (sample - dark) / (reference - dark)"
        result = replace(
            table.only([roles.index("sample")]), values=ratio(sample, white, dark)[None]
        )
        return Readings(result, "reflectance", 1.0, doubts=(doubt,))
    readings = as_headed(table, source, _results(table, roles, source))
    if len(readings.table.labels) < count:
        names = some_of(readings.table.left_out)
        doubt = f"has columns that are not taken for spectra: {names}. Choose them with --columns"
        return replace(readings, doubts=(doubt,))
    return readings


def as_headed(table: Table, source: Source, usual: list[int]) -> Readings:
    """Return the columns that the user chose, or else the usual ones, as their headings declare."""
    table = table.only(chosen_columns(table, source) or usual)
    if any(map(_ABSORBANCE.search, table.headings)):
        raise absorbance_error(source.path)
    measures = {measure_in(heading) for heading in table.headings}
    if {"reflectance", "transmittance"} >= measures:
        measures = {min(measures)}
    measure = measures.pop() if len(measures) == 1 else ""
    readings = Readings(
        replace(table, labels=tuple(OWN_UNITS.sub("", label) for label in table.labels)),
        measure or _first_match(_TITLES, table.caption),
        is_relative=all(map(_RELATIVE.search, table.headings)),
    )
    return readings if readings.is_light else replace(readings, white=_white(table, source))


@lru_cache
def measure_in(heading: str) -> Measure:
    """Return what a heading or a unit says is measured."""
    own = OWN_UNITS.search(heading)
    return _first_match(_MEASURES, own[0] if own else heading.replace("_", " "))


def white_in(heading: str) -> float | None:
    """Return what a perfect white reads, if a heading or a unit says."""
    if _FRACTION.search(heading):
        return 1.0
    return PER_CENT if _PER_CENT.search(heading.replace("_", " ")) else None


def chosen_columns(table: Table, source: Source) -> list[int]:
    """Return the spectra that the user chose: by name, by number from 1, or as a range like 2-5."""
    wanted = [source.columns] if isinstance(source.columns, str | int) else source.columns or []
    labels = [OWN_UNITS.sub("", label).casefold() for label in table.labels]
    chosen: list[int] = []
    for word in (str(item).strip().casefold() for item in wanted):
        found = [index for index, label in enumerate(labels) if label == word]
        if not found and (span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)):
            first, last = int(span[1]), int(span[2] or span[1])
            found = list(range(first - 1, last)) if first > 0 and last <= len(labels) else []
        if not found:
            raise InputError(f"{source.path} has no spectrum {word!r}. It has {_listed(table)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def unclear_columns(table: Table, source: Source, cause: str) -> InputError:
    """Return the refusal of a table in which some columns may not be spectra."""
    return Unclear(
        f"It is unclear which columns of {source.path} are spectra: {cause}. Choose among "
        f"{_listed(table)} with --columns in `bandlift convert` or `train`, or columns= in "
        "read_spectra."
    )


def _listed(table: Table) -> str:
    return some_of([f"{n} ({name})" if name else str(n) for n, name in enumerate(table.labels, 1)])


def _first_match(patterns: dict[Measure, str], text: str) -> Measure:
    return next((key for key, pattern in patterns.items() if re.search(pattern, text, re.I)), "")


@lru_cache
def _role(heading: str) -> str:
    """Return a column's part in one measurement. "Dark skin" has none: the whole name must fit."""
    if measure_in(heading) in ("reflectance", "transmittance"):
        return "result"
    name = _UNIT.sub("", heading[:80].replace("_", " ")).strip()
    role = next((r for r, pattern in _ROLES.items() if re.fullmatch(pattern, name, re.I)), "")
    return role or ("sample" if measure_in(heading) or _ABSORBANCE.search(heading) else "")


def _results(table: Table, roles: list[str], source: Source) -> list[int]:
    """Return the columns to keep: the results, if a spectrometer saved its counts beside them."""
    results = [index for index, role in enumerate(roles) if role == "result"]
    lights = [i for i, text in enumerate(table.headings) if measure_in(text) == "power"]
    # A sample may be called White or Dark too, but then it has many others beside it.
    steps = [index for index, role in enumerate(roles) if role in ("dark", "reference")]
    steps = steps if len(roles) <= _MOST_STEPS or {"dark", "reference"} <= set(roles) else []
    if results and (all(roles) or (steps and len(results) == 1 and len(roles) <= _MOST_STEPS)):
        return results
    if len(lights) == 1 and all(roles):
        return lights
    has_counts = any(is_in_counts(table.values[index]) for index in steps)
    if len(roles) > 1 and (has_counts or {"dark", "sample"} <= set(roles)):
        raise unclear_columns(table, source, "some look like dark or reference readings")
    return list(range(len(roles)))


def _without_settings(table: Table, source: Source) -> Table:
    """Leave out a sample's number or a setting that is repeated on every row."""
    levels = table.values[:, 0]
    is_flat = (table.values == levels[:, None]).all(axis=1)
    if is_flat.all() or len(table.wavelengths) < 4:
        return table
    settings = set()
    for index in np.flatnonzero(is_flat):
        label, level = table.labels[index], levels[index]
        may_be_number = level % 1 == 0 and (index == 0 or len(levels) <= _MOST_STEPS)
        if _SETTING.search(label.replace("_", " ")):
            settings.add(index)
        elif may_be_number and not label and level not in _IDEAL_LEVELS:
            raise unclear_columns(table, source, f"one is {level:g} on every row")
    return table.only([index for index in range(len(levels)) if index not in settings])


def _white(table: Table, source: Source) -> float | None:
    """Return the scale that the headings or titles declare. One heading may speak for all."""
    whites = [white_in(heading) for heading in table.headings]
    if not any(whites):
        return PER_CENT if _PER_CENT_TITLE.search(table.caption) else None
    is_dim = np.fmax.reduce(table.values, axis=1) <= 1
    marked = np.array([white == PER_CENT for white in whites])
    if marked.any() and (1.0 in whites or (not marked.all() and is_dim[~marked].all())):
        raise unclear_columns(table, source, "only some of them are in per cent")
    return PER_CENT if marked.any() else 1.0
