"""The folder that a benchmark leaves: the same results as Markdown, CSV and JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bandlift.evaluation._protocols.record import Record
from bandlift.formats._documents import write_json, write_text
from bandlift.formats._output import check_vacant
from bandlift.formats._tables import write_csv

REPORT_FILES = ("results.md", "results.csv", "results.json")


def open_record(folder: Path, *, overwrite: bool) -> Record:
    """Return the record of a benchmark's output folder. Call it before any long work.

    An interrupted run has a record but no report, and resumes without `overwrite`. Replacing a
    finished report needs `overwrite`, and still reuses whatever was measured.
    """
    for name in REPORT_FILES:
        check_vacant(folder / name, overwrite=overwrite)
    return Record(folder / "record")


def write_report(
    folder: Path,
    *,
    markdown: str,
    rows: Sequence[Mapping[str, Any]],
    document: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write `markdown`, one line of CSV for each of `rows`, and `document` as JSON."""
    page, table, data = (folder / name for name in REPORT_FILES)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [["" if row.get(name) is None else row[name] for name in columns] for row in rows]
    write_csv([columns, *cells], table, overwrite=overwrite)
    write_json(document, data, overwrite=overwrite)
    write_text(markdown, page, overwrite=overwrite)
