"""A schedule as a table: which band each image shows, and to which frame it belongs."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from bandlift.errors import InputError
from bandlift.formats._tables.cells import Cell, is_text, read_rows, to_cell

_COLUMNS = {
    "file": r"(image ?)?(file ?(name)?|path)|image( name)?",
    "frame": r"frame( ?(no|nr|number|index|id))?|step",
    "wavelength": r"(cent(re|er) )?(wave ?lengths?|wl|lambda|λ|nm)( ?\d+)?",
    "band": r"(bands?|filter|led|channel)( ?\d+)?",
    "exposure": r"(exposure|integration)( ?time)?",
    "time": r"time( ?stamp)?|t",
    "shift_x": r"(shift|offset) ?x|x ?(shift|offset)|dx",
    "shift_y": r"(shift|offset) ?y|y ?(shift|offset)|dy",
}
_UNIT = re.compile(r"\s*[(\[].*[)\]]|\s+(nm|ms|us|µs|s|px)$")
SHORTEST_NM = 100


@dataclass(frozen=True)
class Band:
    """One band of one frame.

    Attributes:
        wavelength: In nm.
        file: The name of its image, if the table gives one.
        exposure: In any unit, if known.
        shift: How far right and down the band's image lies from where it should, in pixels.
    """

    wavelength: float
    file: str | None = None
    exposure: float | None = None
    shift: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class Step:
    """One frame of a schedule, with its number and, if the table has one, its time."""

    number: float
    bands: tuple[Band, ...]
    time: float | None = None


def read_schedule(path: Path) -> list[Step]:
    """Read a table with a row for each image, or with a row of wavelengths for each frame."""
    roles, rows = _header_and_body(read_rows(path), path)
    lines = [_step(roles, row, place, path) for place, row in enumerate(rows)]
    if all(band.file for line in lines for band in line.bands):
        lines.sort(key=lambda line: line.number)  # named files may be listed in any order
    steps: list[Step] = []
    for number, group in groupby(lines, key=lambda line: line.number):
        first, *others = group
        bands = first.bands + tuple(band for line in others for band in line.bands)
        if steps and number < steps[-1].number:
            raise InputError(
                f"In {path}, frame {number:g} comes after frame {steps[-1].number:g}. "
                "List the images in the order of capture."
            )
        if len({band.wavelength for band in bands}) < len(bands):
            raise InputError(
                f"In {path}, frame {number:g} has one wavelength twice. Remove the extra row."
            )
        steps.append(Step(number, bands, first.time))
    return steps


def _role(cell: Cell) -> str:
    name = _UNIT.sub("", re.sub(r"[\s_.#-]+", " ", str(cell).lower()).strip())
    return next((role for role, names in _COLUMNS.items() if re.fullmatch(names, name)), "")


def _header_and_body(rows: list[list[Cell]], path: Path) -> tuple[list[str], list[list[Cell]]]:
    """Return what each column holds, and the rows below the header."""
    for place, row in enumerate(rows):
        roles = [_role(cell) for cell in row]
        if "wavelength" not in roles:
            roles = ["wavelength" if role == "band" else role for role in roles]
        if "wavelength" in roles and not any(isinstance(cell, float) for cell in row):
            # A header may come again, and a remark may follow the table.
            body = [
                other
                for other in rows[place + 1 :]
                if other != row and not (len(other) == 1 < len(row) and is_text(other[0]))
            ]
            if body and not any(re.search(r"\d", str(cell)) for cell in body[0]):
                del body[0]  # units
            if not body:
                break
            last = roles[-1] if roles[-1] == "wavelength" and _role(row[-1]) == "band" else ""
            is_list = last or str(row[-1]).lower().startswith("wavelengths")
            return roles + ["wavelength" if is_list else ""] * max(map(len, body)), body
    if not rows or any(is_text(cell) for row in rows for cell in row):
        raise InputError(
            f"{path} is not a schedule: it needs a header with the columns frame and wavelength, "
            "then a row for each image."
        )
    is_numbered = isinstance(rows[0][0], float) and rows[0][0] < SHORTEST_NM
    return ["frame"] * is_numbered + ["wavelength"] * max(map(len, rows)), rows


def _step(roles: list[str], row: list[Cell], place: int, path: Path) -> Step:
    def refusal(cause: str) -> InputError:
        shown = ", ".join(f"{cell:g}" if isinstance(cell, float) else cell for cell in row)
        return InputError(f"In {path}, row {place + 1} ({shown[:80]}) {cause}")

    def numbers(role: str) -> list[float]:
        found = []
        for its_role, cell in zip(roles, row, strict=False):
            if its_role == role and cell != "":
                value = to_cell(cell.removesuffix("nm")) if isinstance(cell, str) else cell
                if isinstance(value, str):
                    raise refusal(f"has {cell!r} as its {role}. Write a plain number.")
                found.append(value)
        if role in roles and not found and not role.startswith("shift"):
            raise refusal(f"has no {role}. Fill it in.")
        return found

    wavelengths, exposures = numbers("wavelength"), numbers("exposure")
    if min(wavelengths) < SHORTEST_NM:
        raise refusal(f"has a wavelength of {min(wavelengths):g}. Give wavelengths in nm.")
    if exposures and exposures[0] <= 0:
        raise refusal("has an exposure that is not above zero. Mend it.")
    file = next((str(c) for role, c in zip(roles, row, strict=False) if role == "file"), "")
    if "file" in roles and not file:
        raise refusal("names no file. Fill it in.")
    shift = (sum(numbers("shift_x")), sum(numbers("shift_y")))
    bands = (Band(nm, file or None, next(iter(exposures), None), shift) for nm in wavelengths)
    return Step(
        next(iter(numbers("frame")), place), tuple(bands), next(iter(numbers("time")), None)
    )
