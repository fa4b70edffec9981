"""What each form's reader is given and returns, and what its headings say of quantity and scale."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError, some_of
from bandlift.formats._names import ABSORBANCE
from bandlift.formats._opening import first_bytes
from bandlift.formats._sheets import Table, check_table_size, make_table, read_text

Measure: TypeAlias = Literal[
    "", "reflectance", "transmittance", "absorbance", "derived", "power", "photons", "counts"
]
Columns: TypeAlias = str | int | Sequence[str | int]

PER_CENT = 100.0
BRIGHTEST_PER_CENT = 150
"""Gloss and fluorescence take a sample past 100%, but not this far at most wavelengths."""
OWN_UNITS = re.compile(
    r" \(((relative )?(reflectance|transmittance)( 0-1)?|radiance|relative|0-1)\)$"
)
"""How the headings end in the tables that `write_spectra` writes."""

# Tried in this order. "Abs" also shortens "absolute", so it comes last.
_HEADINGS: tuple[tuple[Measure, str], ...] = (
    ("derived", r"kubelka|\bK/S\b|\bF\(R\)|absorptance|log\w* epsilon|(st|nd) deriv|\(base 10\)"),
    ("absorbance", ABSORBANCE),
    ("reflectance", r"reflect(?!or)|reflex|remission|% ?R\b|\bR ?[(\[]?%"),
    ("transmittance", r"transmi[st]|% ?T\b|\bT ?[(\[]?%"),
    ("photons", r"[uµμ]mol\b|mol[ /·*]*[ms]\b|photons?\b|quant(a|um(?! eff))\b|\bp?pfd\b"),
    ("counts", r"\bcounts\b|(?-i:\bDN\b)"),
    ("power", r"radiance|\b(ir)?rad\.|\birr\.|\bpower\b|(?-i:\b[mµμu]?W(att)? ?(/|c?m\W?\W?2))"),
    ("absorbance", r"(?-i:\b([Aa]bs|O\.?D(?! [a-z]{3})|mAU)\b)|\bextin[ck]tion"),
)
# Titles and settings mention lamps and lasers too, so they must be more specific than a heading.
_TITLES: tuple[tuple[Measure, str], ...] = (
    ("reflectance", r"reflect(?!or)|% ?R\b"),
    ("transmittance", r"transmi[st]|% ?T\b"),
    ("photons", r"[uµμ]mol[ /·^()ms⁻¹²12-]{2,16}nm"),
    ("power", r"radiance|(spectral|relative) power|\bcounts\b|\bW ?/"),
)
# PerkinElmer's unit is a bare A, after that of the wavelengths.
_ABSORBANCE_TITLE = rf"(?im){ABSORBANCE}|(\b(nm|mode|units?)[^\w\n]+|#GR\nnm\n)(?-i:A|Abs|ABS)$"
# A number before the sign makes it part of a name, as in "18% grey".
_PER_CENT = re.compile(r"(?<!\d)(?<!\d )(%|per ?cent)|\bpct\b", re.IGNORECASE)
_PER_CENT_TITLE = re.compile(
    r"\b(reflect\w*|transmi\w*|units?|values)\W{1,4}(in )?(%|per ?cent)"
    r"|(?<![\d#])(?<!\d )(%|per ?cent) ?(reflect|transmi|[RT]\b)",
    re.IGNORECASE,
)
_FRACTION = re.compile(r"\b0 ?(-|\u2013|to|\.\.) ?1[)\]]|\[1(\.0)?\]|\bfraction\b", re.IGNORECASE)
_RELATIVE = re.compile(r"\(relative( reflectance)?\)$")
_ROLES = {
    "dark": r"dark( current| ref\w*)?|background",
    "reference": r"(white )?ref(erence)?|white|blank",
    "sample": r"sample|raw|scope|target|signal|counts|intensity",
    "result": r"processed|result",
}
_AROUND_ROLE = re.compile(r"[(\[].*|\b(spectrum|data)\b/?|(?<=\w )counts|[\W\d_]+$", re.I)
_SETTING = re.compile(r"\b(id|no|nr|number|index|scan|time|exposure|gain|temp\w*)\b|^sample$", re.I)
_BASELINE = re.compile(r"baseline\W*(10)?0 ?%|\b(10)?0 ?%.{0,30}baseline", re.IGNORECASE)
_IDEAL_LEVELS = (0, 1, 100)
_MOST_STEPS = 5  # The columns that a spectrometer writes for one measurement.


class Unclear(InputError):
    """The user must say which columns are spectra, or on what scale."""


@dataclass(frozen=True)
class DataFile:
    """A file, and what the user has said of it."""

    path: Path
    wavelengths: Floats | None = None
    columns: Columns | None = None
    unit: str | None = None

    @cached_property
    def start(self) -> bytes:
        """Its first bytes."""
        return first_bytes(self.path, 4096)

    @cached_property
    def text(self) -> str:
        """Its contents, with every line ending in a line feed."""
        return read_text(self.path)

    @cached_property
    def data(self) -> bytes:
        """Its contents, undecoded."""
        check_table_size(self.path, self.path.stat().st_size)
        return self.path.read_bytes()

    def setting(self, name: str) -> str:
        """Return the value in a header line such as ``name: value``. The name is a pattern."""
        line = re.search(rf'(?im)^[ "]*(?:{name})[ "]*[:=,;\t](.*)', self.text[:8192])
        return line[1].strip(' \t",;') if line else ""

    def table(
        self, grid: Floats, values: Array, labels: Sequence[str] = (), headings: Sequence[str] = ()
    ) -> Table:
        """Return an instrument's spectra as a table. A wavelength that is repeated counts once."""
        grid, first = np.unique(np.round(grid.astype(float), 2), return_index=True)
        values = np.atleast_2d(values).astype(float)[:, first]
        values[np.isinf(values)] = np.nan
        blank = [""] * len(values)
        return make_table(str(self.path), grid, values, labels or blank, headings or blank)

    def after(self, pattern: str) -> str:
        """Return the text that follows the first match of a pattern."""
        if not (match := re.search(pattern, self.text, re.MULTILINE)):
            raise ValueError("the line that starts its values is missing")
        return self.text[match.end() :]


@dataclass(frozen=True)
class Readings:
    """A file's spectra, and what it declares of them.

    Attributes:
        table: The values as the file has them, or the ratio to its own reference.
        measure: What they are, or ``""`` to leave that to the table's headings.
        white: What a perfect white reads, such as 1 or 100, or None likewise.
        usual: The spectra to read unless the user chooses others. By default all.
        is_relative: Whether they are a reflectance times an unknown factor.
        may_be_fraction: False for a program that never writes reflectance as 0-1.
        doubts: Caveats, each a phrase that goes on from the file's name.
        fields: Other facts about each spectrum, such as its place in a chart.
        keywords: Facts about the whole file.
        form: The name of the file's form.
        name: The file's path.
    """

    table: Table
    measure: Measure = ""
    white: float | None = None
    usual: Sequence[int] = ()
    is_relative: bool = False
    may_be_fraction: bool = True
    doubts: tuple[str, ...] = ()
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keywords: Mapping[str, str] = field(default_factory=dict)
    form: str = ""
    name: str = ""

    @property
    def is_light(self) -> bool:
        """Whether they measure light itself, and not a surface or a filter."""
        return self.measure in ("power", "photons", "counts")

    def doubting(self, doubt: str, when: object = True) -> "Readings":
        """Return the readings with one more doubt, if `when` is true."""
        return replace(self, doubts=(*self.doubts, doubt)) if when else self


def ratio(sample: Array, reference: Array, dark: Array | float = 0.0) -> Floats:
    """Return the sample's signal over the reference's, or NaN where the reference has none."""
    with np.errstate(all="ignore"):
        values = np.divide(sample - dark, reference - dark, dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def is_in_counts(values: Floats) -> bool:
    """Whether values are too large to be a reflectance in per cent."""
    return bool(np.count_nonzero(values > BRIGHTEST_PER_CENT) > values.size / 2)


@lru_cache
def measure_in(heading: str) -> Measure:
    """Return what a heading or a unit says is measured."""
    own = OWN_UNITS.search(heading)
    return _first_match(_HEADINGS, own[0] if own else heading.replace("_", " "))


def white_in(heading: str) -> float | None:
    """Return what a perfect white reads, if a heading or a unit says."""
    if _FRACTION.search(heading):
        return 1.0
    return PER_CENT if _PER_CENT.search(heading.replace("_", " ")) else None


def _first_match(patterns: Sequence[tuple[Measure, str]], text: str) -> Measure:
    return next((measure for measure, pattern in patterns if re.search(pattern, text, re.I)), "")


def as_declared(readings: Readings, source: DataFile) -> Readings:
    """Return the spectra that the user chose, or else the usual ones, as their headings declare.

    Absorbance is read only on request, and then in place of any other columns.
    """
    table, is_converted = readings.table, source.unit == "absorbance"
    measures = [readings.measure or measure_in(heading) for heading in table.headings]
    absorbing = [
        i for i, measure in enumerate(measures) if is_converted and measure == "absorbance"
    ]
    wanted = _chosen(table, source) or absorbing or readings.usual or range(len(measures))
    # A sample may only be named like absorbance. To choose it and give its unit says so.
    is_linear = source.columns is not None and source.unit in ("fraction", "percent")
    kept = [index for index in wanted if absorbing and measures[index] == "absorbance"]
    kept = kept or [i for i in wanted if is_linear or measures[i] not in ("absorbance", "derived")]
    if not kept and measures[wanted[0]] == "derived":
        raise InputError(
            f"{source.path} holds a derived quantity, such as K/S. Export reflectance instead."
        )
    others = [table.labels[index] or index + 1 for index in sorted({*wanted} - {*kept})]
    table, found = table.only(kept), {measures[index] for index in kept}
    measure = min(found) if len(found) == 1 or found == {"reflectance", "transmittance"} else ""
    # A title may speak of other things, so a heading or the user's word outranks it.
    is_bare = not (measure or others or source.unit or any(map(white_in, table.headings)))
    if not kept or (is_bare and re.search(_ABSORBANCE_TITLE, table.caption)):
        raise Unclear(
            f"{source.path} declares absorbance, which is logarithmic. To read it as 10 ** -A, "
            "give --unit absorbance to `bandlift convert` or `train`, or unit= to read_spectra. "
            "If it is not absorbance, give its own --unit, with its --columns."
        )
    readings = replace(
        readings,
        table=replace(table, labels=[OWN_UNITS.sub("", label) for label in table.labels]),
        measure=measure or _first_match(_TITLES, table.caption),
        is_relative=readings.is_relative or all(map(_RELATIVE.search, table.headings)),
        fields={name: [items[index] for index in kept] for name, items in readings.fields.items()},
    )
    doubt = f"also has another quantity: {some_of(others)}. Read absorbance with --unit absorbance"
    readings = readings.doubting(doubt, others)
    is_scaled = measure != "absorbance" and not readings.is_light
    white = (readings.white or _white(table, source)) if is_scaled else None
    if is_converted and (measure == "absorbance" or not (measure or white)):
        table = replace(readings.table, values=10 ** -table.values.clip(-30))  # No overflow.
        return replace(readings, table=table, measure="absorbance", white=1.0)
    doubt = "declares another quantity, so it is not read as absorbance"
    return replace(readings, white=white).doubting(doubt, is_converted)


def _chosen(table: Table, source: DataFile) -> list[int]:
    """Return the spectra that the user chose: by name, by number from 1, or as a range like 2-5."""
    wanted = [source.columns] if isinstance(source.columns, str | int) else source.columns or []
    labels = [OWN_UNITS.sub("", label).casefold() for label in table.labels if wanted]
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


def _white(table: Table, source: DataFile) -> float | None:
    """Return the scale that the headings or titles declare. One heading may speak for all."""
    whites = [white_in(heading) for heading in table.headings]
    if not any(whites):
        return PER_CENT if _PER_CENT_TITLE.search(table.caption) else None
    is_dim = np.fmax.reduce(table.values, axis=1) <= 1
    marked = np.array([white == PER_CENT for white in whites])
    if marked.any() and (1.0 in whites or (not marked.all() and is_dim[~marked].all())):
        raise _unclear_columns(table, source, "only some of them are in per cent")
    return PER_CENT if marked.any() else 1.0


def _unclear_columns(table: Table, source: DataFile, cause: str) -> InputError:
    return Unclear(
        f"It is unclear which columns of {source.path} are spectra: {cause}. Choose among "
        f"{_listed(table)} with --columns in `bandlift convert` or `train`, or columns= in "
        "read_spectra."
    )


def _listed(table: Table) -> str:
    return some_of([f"{n} ({name})" if name else str(n) for n, name in enumerate(table.labels, 1)])


def samples_in(table: Table, source: DataFile) -> Readings:
    """Return the spectra of a plain table, without the readings that they were made from."""
    count = len(table.labels)
    if count == 1 or source.columns is not None or all(map(OWN_UNITS.search, table.labels)):
        return Readings(table)
    table = table.only(_without_settings(table, source) or range(count))
    roles = [role_of(heading) for heading in table.headings]
    steps = dict(zip(roles, table.values, strict=True))
    if sorted(roles) == ["dark", "reference", "sample"] and is_in_counts(steps["reference"]):
        values = ratio(steps["sample"], steps["reference"], steps["dark"])[None]
        table = replace(table.only([roles.index("sample")]), values=values)
        doubt = "has no result column, so it is read as (sample - dark) / (reference - dark)"
        return Readings(table, "reflectance", 1.0, doubts=(doubt,))
    table = table.only(_results(table, roles, source))
    names = some_of(table.left_out)
    doubt = f"has columns that are not taken for spectra: {names}. Choose them with --columns"
    return Readings(table).doubting(doubt, len(table.labels) < count)


def _without_settings(table: Table, source: DataFile) -> list[int]:
    """Pass over a baseline scan, and a sample's number or a setting that is on every row."""
    levels = table.values[:, 0]
    is_flat = (table.values == levels[:, None]).all(axis=1)
    is_flat &= not is_flat.all() and len(table.wavelengths) > 3
    kept = []
    for index, (label, level) in enumerate(zip(table.labels, levels, strict=True)):
        may_be_number = is_flat[index] and not label and (index == 0 or len(levels) <= _MOST_STEPS)
        if may_be_number and level % 1 == 0 and level not in _IDEAL_LEVELS:
            raise _unclear_columns(table, source, f"one is {level:g} on every row")
        is_setting = is_flat[index] and _SETTING.search(label.replace("_", " "))
        kept += [index] * (not is_setting and not _BASELINE.search(label))
    return kept


@lru_cache
def role_of(heading: str) -> str:
    """Return a column's part in one measurement. "Dark skin" has none: the whole name must fit."""
    if measure_in(heading) in ("reflectance", "transmittance", "absorbance", "derived"):
        return "result"
    name = _AROUND_ROLE.sub("", heading[:80].replace("_", " ")).strip()
    role = next((r for r, pattern in _ROLES.items() if re.fullmatch(pattern, name, re.I)), "")
    return role or ("sample" if measure_in(heading) else "")


def _results(table: Table, roles: list[str], source: DataFile) -> list[int]:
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
        raise _unclear_columns(table, source, "some look like dark or reference readings")
    return list(range(len(roles)))
