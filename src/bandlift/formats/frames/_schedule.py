"""A schedule as a table: which band each image shows, when, and to which frame it belongs.

A broad band has the spectral sensitivities of a camera behind a filter and under a lamp.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._wavelengths import parse_steps
from bandlift.errors import InputError
from bandlift.formats._names import NANOMETRES, SECONDS, SHORTEST_NM, entries
from bandlift.formats._opening import looks_like_file
from bandlift.formats._sensors import load_illuminant, read_filter
from bandlift.formats._sheets import Cell, cell_text, is_text, read_rows, to_cell
from bandlift.formats.containers.contents import Plane
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant, is_standard_name

_NUMBER = r"( ?(no|nr|num|number|index|idx|id|count|counter))?"
_ROLES = {
    "file": r"((image|img) ?)?(file ?(name|path)?|path)|(image|img)( name)?",
    "frame": rf"(frame|step|time ?point){_NUMBER}",
    "wavelength": r"((cent(re|er|ral)|peak|band|filter|led) )?(wave ?lengths?|wl|cwl|lambda|λ|nm)"
    r"( ?\d+)?|(band )?cent(re|er)",
    "band": r"(bands?|channel)( ?\d+)?",
    "filter": r"filter( ?\d+| file| name)?",
    "lamp": r"(lamp|illuminant|illumination|light( source)?|leds?)( ?\d+| file| name)?",
    "width": r"fwhm|band ?width|width",
    "exposure": r"(exposure|expo?|integration|int|shutter)( ?(time|speed))?|t ?(exp|int)",
    "time": r"((elapsed|capture|acquisition|acq|frame|date) ?)?time( ?stamp)?|t|elapsed|delta ?t",
    "shift_x": r"(shift|offset) ?x|x ?(shift|offset)|dx",
    "shift_y": r"(shift|offset) ?y|y ?(shift|offset)|dy",
}
_OPTICS = {"lamp", "filter", "width"}
_UNITS = {"time": SECONDS, "wavelength": NANOMETRES, "width": NANOMETRES}
_UNIT = re.compile(
    rf"\s*[(\[](.*)[)\]]$|\s+(?:in )?({'|'.join([*SECONDS, *NANOMETRES, 'px', 'pixels'])})$"
)
WIDEST_NARROW_BAND = 15
"""In nm. A model sampled every 10 nm cannot tell a band this narrow from a single wavelength."""
_SPREADSHEET_DAYS = (36526, 73051)  # the years 2000 to 2100
_SCHEDULES = ("schedule.csv", "schedule.txt", "schedule.tsv", "schedule.xlsx")
GRID = np.arange(200.0, 2501.0)
"""Fine enough for an LED, and wide enough for any lamp."""

_FAINTEST = 1e-6


@dataclass(frozen=True)
class Passband:
    """What shapes a broad band, as a schedule names it.

    Attributes:
        lamp: A file, a CIE name or a colour temperature.
        filter: A file of transmittance against wavelength.
        width: The full width at half maximum of a Gaussian about the band's wavelength, in nm.
    """

    lamp: str | None = None
    filter: str | None = None
    width: float | None = None

    @property
    def files(self) -> list[Path]:
        """The tables that it names."""
        return [Path(name) for name in (self.lamp, self.filter) if name and Path(name).is_file()]


@dataclass(frozen=True, slots=True)  # A clip keeps one for every band of every frame.
class Band:
    """One image of one frame.

    Attributes:
        wavelength: In nm. For a broad band, its centre.
        file: The name of its image, if the table gives one.
        exposure: In any unit, if known.
        shift: How far right and down the band's image lies from where it should, in pixels.
        time: When it was taken, if known. In seconds, unless a table gave no unit.
        passband: What shapes it, if it is a broad band.
    """

    wavelength: float
    file: str | None = None
    exposure: float | None = None
    shift: tuple[float, float] = (0.0, 0.0)
    time: float | None = None
    passband: Passband | None = None

    @property
    def identity(self) -> tuple[float, Passband | None]:
        """What is the same each time that the band comes round."""
        return self.wavelength, self.passband


@dataclass(frozen=True)
class Slot:
    """One frame of a schedule and, once it is matched to a clip's files, where it is stored.

    Attributes:
        cube: The file that holds all its bands, if one does.
        pages: Otherwise, an image for each band.
        place: Which time point of `cube` it is, if that holds a whole time series.
    """

    number: float
    bands: tuple[Band, ...]
    cube: Path | None = None
    pages: tuple[Plane, ...] = ()
    place: int | None = None

    @property
    def path(self) -> Path:
        """Its first file."""
        return self.cube or self.pages[0].path

    def timed(self, times: Iterable[float | None]) -> "Slot":
        """Return it with another time for each band."""
        pairs = zip(self.bands, times, strict=True)
        return replace(self, bands=tuple(replace(band, time=time) for band, time in pairs))


class _Column(NamedTuple):
    role: str  # empty if it is not used
    heading: str = ""
    unit: str = ""


def find_schedule(clip: Path) -> Path | None:
    """Return the schedule table that lies in a clip's folder, or beside its file."""
    folder, names = (clip, ()) if clip.is_dir() else (clip.parent, (f"{clip.stem.lower()}.csv",))
    found = {path.name.lower(): path for path in entries(folder)}
    return next((found[name] for name in (*names, *_SCHEDULES) if name in found), None)


def read_steps(
    clip: Path, schedule: PathLike | Iterable[Sequence[float]] | None
) -> tuple[list[Slot], Path | None, tuple[float, ...]]:
    """Return a schedule's steps, its table if it has one, and its wavelengths if it was typed."""
    is_text = isinstance(schedule, str) and not os.path.isfile(schedule)  # noqa: PTH113
    if is_text and not looks_like_file(str(schedule).replace("/", "")):
        schedule = parse_steps(str(schedule))
    if schedule is None or isinstance(schedule, str | os.PathLike):
        table = find_schedule(clip) if schedule is None else Path(schedule).absolute()
        return [] if table is None else read_schedule(table), table, ()
    steps = [Slot(n, tuple(map(Band, map(float, step)))) for n, step in enumerate(schedule)]
    cycle = tuple(band.wavelength for step in steps for band in step.bands)
    if min(cycle, default=0) < SHORTEST_NM:
        raise InputError("The schedule must list wavelengths in nm, such as 450,550/500,600.")
    return steps, None, cycle


def read_schedule(path: Path) -> list[Slot]:
    """Read a table with a row for each image, or with a row of wavelengths for each frame."""
    columns, rows = _header_and_body(read_rows(path), path)
    columns = _without_narrow_optics(columns, rows)
    filled = {place for row in rows for place, cell in enumerate(row) if cell != ""}
    headings = (column.heading or f"column {n + 1}" for n, column in enumerate(columns))
    if unused := [text for n, text in enumerate(headings) if n in filled and not columns[n].role]:
        caveat(
            f"These columns of {path.name} are not used: {', '.join(unused)}. A schedule can have "
            "frame, wavelength, file, time, exposure, shift_x, shift_y and, for broad bands, "
            "lamp, filter and width."
        )
    centre = cache(_centre_of)  # A log names the same few tables on every row.
    lines = [_step(columns, row, place, path, centre) for place, row in enumerate(rows)]
    if all(band.file for line in lines for band in line.bands):
        lines.sort(key=lambda line: line.number)  # named files may be listed in any order
    steps: list[Slot] = []
    for number, group in groupby(lines, key=lambda line: line.number):
        bands = tuple(band for line in group for band in line.bands)
        if steps and number < steps[-1].number:
            raise InputError(
                f"In {path}, frame {number:g} comes after frame {steps[-1].number:g}. "
                "List the images in the order of capture."
            )
        if len({band.identity for band in bands}) < len(bands):
            raise InputError(
                f"In {path}, frame {number:g} has one wavelength twice. Remove the extra row."
            )
        steps.append(Slot(number, bands))
    times = sorted({band.time for step in steps for band in step.bands if band.time})
    if len(times) > 1 and not any(column.unit for column in columns if column.role == "time"):
        is_in_days = _SPREADSHEET_DAYS[0] < times[0] < _SPREADSHEET_DAYS[1]
        if is_in_days and np.median(np.diff(times)) < 1e-3:
            raise InputError(
                f"The times in {path}, from {times[0]:g}, seem to be a spreadsheet's days. Save "
                "them like 2024-05-31 14:00:00.25 or, if they are seconds, head them 'time (s)'."
            )
    if (start := steps[0].bands[0].time or 0) < 1e9:
        return steps
    # Dates and Unix times count from the first image, so that they stay exact and readable.
    return [step.timed(round((b.time or 0) - start, 6) for b in step.bands) for step in steps]


def _column(cell: Cell) -> _Column:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(cell)))
    name = re.sub(r"[\s_.#/,-]+", " ", words.lower()).strip()
    unit = _UNIT.search(name)
    name = name[: unit.start()] if unit else name
    role = next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), "")
    return _Column(role, str(cell), (unit[1] or unit[2] or "").strip() if unit else "")


def _header_and_body(rows: list[list[Cell]], path: Path) -> tuple[list[_Column], list[list[Cell]]]:
    """Return what each column holds, and the rows below the header."""
    for place, row in enumerate(rows):
        columns = list(map(_column, row))
        names_bands = any(c.role in ("wavelength", "band", "filter", "lamp") for c in columns)
        if not names_bands or any(isinstance(cell, float) for cell in row):
            continue
        # A header may come again, and a remark may follow the table.
        body = [other for other in rows[place + 1 :] if other != row]
        body = [other for other in body if not (len(other) == 1 < len(row) and is_text(other[0]))]
        is_units = body and not any(re.search(r"\d", str(c)) or _is_spectrum(c) for c in body[0])
        if is_units and len(row) > 1:
            units = [str(cell).strip("()[]").lower() for cell in body.pop(0)] + [""] * len(row)
            columns = [c._replace(unit=c.unit or u) for c, u in zip(columns, units, strict=False)]
        if not body:
            break
        if not any(column.role == "wavelength" for column in columns):
            columns = [
                column._replace(role="wavelength") if _lists_wavelengths(column, cell) else column
                for column, cell in zip(columns, body[0] + [""] * len(row), strict=False)
            ]
        last = columns[-1]
        is_list = last.role == "wavelength" and (
            _column(last.heading).role != "wavelength" or "wavelengths" in last.heading.lower()
        )
        columns += [last if is_list else _Column("")] * (max(map(len, body)) - len(row))
        roles = [column.role for column in columns]
        for n, role in enumerate(roles):
            if role == "band" or (role != "wavelength" and role in roles[:n]):
                columns[n] = columns[n]._replace(role="")
        return columns, body
    if not rows or any(is_text(cell) for row in rows for cell in row):
        raise InputError(
            f"{path} is not a schedule: it needs a header with the columns frame and wavelength, "
            "then a row for each image."
        )
    is_numbered = isinstance(rows[0][0], float) and rows[0][0] < SHORTEST_NM
    roles = ["frame"] * is_numbered + ["wavelength"] * max(map(len, rows))
    return list(map(_Column, roles)), rows


def _is_file(cell: object) -> bool:
    return isinstance(cell, str) and looks_like_file(cell)


def _is_spectrum(cell: Cell) -> bool:
    return isinstance(cell, str) and (looks_like_file(cell) or is_standard_name(cell))


def _lists_wavelengths(column: _Column, cell: Cell) -> bool:
    """Whether a column such as ``filter`` holds wavelengths, and not the names of spectra."""
    if column.role == "band":
        return True
    is_number = isinstance(to_cell(str(cell).removesuffix("nm")), float)
    return is_number and bool(re.match("filter|led", column.heading.lower())) and column.role != ""


def _without_narrow_optics(columns: list[_Column], rows: list[list[Cell]]) -> list[_Column]:
    """Set aside the lamp, filter and width where the wavelength already says what a band is."""
    listed = zip(columns, zip_longest(*rows, fillvalue=""), strict=False)
    cells = defaultdict(set, {column.role: set(own) for column, own in listed})
    files = {role for role in ("lamp", "filter") if any(map(_is_file, cells[role]))}
    widths = (_number(w, c) for c in columns if c.role == "width" for w in cells["width"] - {""})
    is_broad = any(width is None or width > WIDEST_NARROW_BAND for width in widths)
    used = {"lamp", "filter"}
    if cells["wavelength"]:
        is_broad |= any(len(cells[role]) > 1 for role in files)
        spectra = files | ({"lamp"} if any(map(_is_spectrum, cells["lamp"])) else set())
        used = {"width", *spectra} if is_broad else set()
    return [c._replace(role="") if c.role in _OPTICS - used else c for c in columns]


def _step(columns: list[_Column], row: list[Cell], place: int, path: Path, centre: Any) -> Slot:
    def refusal(cause: str) -> InputError:
        shown = ", ".join(map(cell_text, row))
        return InputError(f"In {path}, row {place + 1} ({shown[:80]}) {cause}")

    roles, found = {column.role for column in columns}, defaultdict[str, list[Any]](list)
    for column, cell in ((c, x) for c, x in zip(columns, row, strict=False) if c.role and x != ""):
        is_name = column.role in ("lamp", "filter", "file")
        value: Any = cell_text(cell).replace("\\", "/") if is_name else _number(cell, column)
        if column.role in _OPTICS and _is_file(value):
            value = str(path.parent / value)
        elif value is None:
            also = ", or a date like 2024-05-31 14:00:00.25" * (column.role == "time")
            raise refusal(f"has {cell!r} as its {column.role}. Write a plain number{also}.")
        found[column.role].append(value)
    first = {role: values[0] for role, values in found.items()}
    for role in sorted(roles - {*first, *_OPTICS, "shift_x", "shift_y", ""}):
        raise refusal(f"has no {role}. Fill it in.")
    if (least := min(found["wavelength"], default=np.inf)) < SHORTEST_NM:
        raise refusal(f"has a wavelength of {least:g}. Give wavelengths in nm.")
    if min(first.get("exposure", 1), first.get("width", 1)) <= 0:
        raise refusal("has an exposure or a width that is not above zero. Mend it.")
    is_broad = roles & _OPTICS or not found["wavelength"]
    passband = Passband(*map(first.get, ("lamp", "filter", "width"))) if is_broad else None
    if passband == Passband():
        raise refusal("has no lamp, filter or width. Fill one in.")
    shift = first.get("shift_x", 0), first.get("shift_y", 0)
    facts = first.get("file"), first.get("exposure"), shift, first.get("time"), passband
    bands = tuple(Band(nm, *facts) for nm in found["wavelength"] or [centre(passband)])
    return Slot(first.get("frame", place), bands)


def _number(cell: Cell, column: _Column) -> float | None:
    """Return a cell in seconds or nm if its column is in such units, or None if it is no number."""
    units, unit = _UNITS.get(column.role, {}), column.unit
    parts = re.fullmatch(r"(.*\d)\s*([^\W\d]+)", cell.lower()) if isinstance(cell, str) else None
    if parts and parts[2] in units:
        cell, unit = to_cell(parts[1]), parts[2]
    if isinstance(cell, float):
        return round(cell * units.get(unit, 1), 9)
    with suppress(ValueError):
        if column.role == "time":
            text = cell.replace("/", "-")  # Only a date that starts with its year is then valid.
            moment = datetime.fromisoformat(text if "-" in text else f"1970-01-01 {text}")
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def sensitivities(band: Band, camera: Camera | None, illuminant: Illuminant | None) -> Floats:
    """Return (channels, `GRID`): the product of the camera, the lamp and the filter.

    `illuminant` serves if the band names no lamp. A part that is not given is flat.
    """
    passband, curves = band.passband or Passband(), np.ones((1, len(GRID)))
    if camera:
        curves = np.array([np.interp(GRID, camera.wavelengths, c, 0, 0) for c in camera.curves])
    if lamp := load_illuminant(passband.lamp) if passband.lamp else illuminant:
        curves *= np.interp(GRID, lamp.wavelengths, lamp.power, left=0, right=0)
    if passband.filter:
        passed = read_filter(Path(passband.filter))
        curves *= np.interp(GRID, passed.wavelengths, passed.power, left=0, right=0)
    elif passband.width:
        curves *= 0.5 ** (2 * (GRID - band.wavelength) / passband.width) ** 2
    if not np.all(curves.sum(axis=1) > 0):
        parts = filter(None, [passband.lamp, passband.filter, camera.name if camera else None])
        raise InputError(
            f"A channel sees no light with {' and '.join(parts) or band.wavelength}. "
            "Check that the wavelengths of the lamp, the filter and the camera overlap."
        )
    return curves


def described(curves: Floats) -> tuple[Floats, dict[str, Any]]:
    """Return the mean wavelength of each curve, and the curves in that order as metadata."""
    # Curves that share a centre are set a little apart, as the bands of a cube must differ.
    centres = curves @ GRID / curves.sum(axis=1) + 0.01 * np.arange(len(curves))
    lit = np.flatnonzero((curves > _FAINTEST * curves.max(axis=1, keepdims=True)).any(axis=0))
    span = slice(max(lit[0] - 1, 0), lit[-1] + 2)
    ordered = curves[np.argsort(centres), span]
    return centres, {"wavelengths": GRID[span].tolist(), "curves": ordered.tolist()}


def _centre_of(passband: Passband) -> float:
    """Return the mean wavelength of a lamp and a filter, by which messages name the band."""
    curve = sensitivities(Band(0, passband=passband), None, None)[0]
    return round(float(curve @ GRID / curve.sum()), 1)
