"""Writing CSV that a spreadsheet shows as it is."""

import csv
import io
from collections.abc import Iterable

from bandlift._aliases import PathLike
from bandlift.formats._output import atomic_output


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_csv(rows: Iterable[Iterable[object]], path: PathLike, *, overwrite: bool = False) -> None:
    """Write `csv_text` as UTF-8, whole or not at all."""
    with atomic_output(path, overwrite=overwrite) as scratch:
        scratch.write_text(csv_text(rows), encoding="utf-8", newline="")


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    if not text.lstrip().startswith(("=", "+", "-", "@")):
        return text
    try:
        float(text)
    except ValueError:
        return f"'{text}"
    return text
