"""The folder that a benchmark fills: results cached as they are measured, and then the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, TypeAlias

from bandlift._version import __version__
from bandlift.formats._output import check_vacant, digest, read_json, write_json, write_text
from bandlift.formats._sheets import write_csv

Document: TypeAlias = Mapping[str, Any]
"""What JSON can hold: a whole report, one row of its results, or the settings behind a row."""

_REPORT_FILES = ("results.md", "results.csv", "results.json")


class ReportFolder:
    """Checks at once that a report can be written, so that no long run ends in a refusal.

    An interrupted run has cached results but no report, and resumes without `overwrite`.
    Replacing a finished report needs `overwrite`, and still reuses whatever was measured.
    """

    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.folder, self.overwrite = folder, overwrite
        self._cache = folder / "record"
        for name in _REPORT_FILES:
            check_vacant(folder / name, overwrite=overwrite)

    def subfolder(self, name: str) -> Path:
        """Return a place for further files. If it exists, it must be an interrupted run's."""
        check_vacant(self.folder / name, overwrite=self.overwrite or self._cache.exists())
        return self.folder / name

    def cache_path(self, settings: Document, suffix: str = ".json") -> Path:
        """Return where to keep what these settings give in this version of bandlift.

        The settings must name everything that affects the result, the data's checksums included.
        """
        return self._cache / f"{digest([__version__, settings])[:20]}{suffix}"

    def cached(self, settings: Document, measure: Callable[[], Document]) -> dict[str, Any]:
        """Return the result for these settings, and call `measure` only if there is none yet."""
        path = self.cache_path(settings)
        if not path.exists():
            write_json({"settings": settings, "result": measure()}, path, overwrite=True)
        return dict(read_json(path)["result"])

    def write(self, markdown: Iterable[str], rows: Sequence[Document], document: Document) -> None:
        """Write the blocks of `markdown`, a line of CSV for each of `rows`, and the JSON."""
        page, table, data = (self.folder / name for name in _REPORT_FILES)
        columns = list(dict.fromkeys(name for row in rows for name in row))
        cells = [["" if row.get(name) is None else row[name] for name in columns] for row in rows]
        write_csv([columns, *cells], table, overwrite=self.overwrite)
        write_json(document, data, overwrite=self.overwrite)
        write_text("\n\n".join(markdown) + "\n", page, overwrite=self.overwrite)


def group_means(
    rows: Sequence[Document], by: Sequence[str], metrics: Iterable[str], *, skip_missing: bool
) -> list[dict[str, Any]]:
    """Average each metric over the rows that agree in the columns `by`.

    Where some of a group's rows lack a metric, its mean is None, or with `skip_missing` that of
    the other rows.
    """
    groups: dict[tuple[str, ...], list[Document]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)
    means: list[dict[str, Any]] = [dict(zip(by, key, strict=True)) for key in groups]
    for metric in metrics:
        for mean, members in zip(means, groups.values(), strict=True):
            values = [row[metric] for row in members if row.get(metric) is not None]
            if not skip_missing:
                mean[metric] = fmean(values) if len(values) == len(members) else None
            elif values:
                mean[metric] = fmean(values)
    return means
