"""Making one time series of a folder of restored cubes, which was only a step on the way."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandlift.batch._manifest import MANIFEST
from bandlift.batch._results import open_results
from bandlift.batch._summary import Summary
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats.cubes import read_cube
from bandlift.formats.frames.series import is_series_name, write_series


def wants_series(output: Path, format: str | None) -> bool:
    """Whether an output is one time series. A folder of cubes may be named like one."""
    if not is_series_name(output) or (output / MANIFEST).is_file():
        return False
    if format and output.stem.lower().endswith(".ome"):
        raise InputError(f"{output} is one time series, and --format is for a folder. Drop one.")
    return not format


def parts_folder(series: Path) -> Path:
    """Return where the frames wait, so that a run can be shared among workers, and resumed."""
    return series.with_name(f"{series.name}.parts")


def join_parts(parts: Summary, series: Path, *, storage: str, overwrite: bool) -> Summary:
    """Write the cubes of a finished run as a time series, and then delete them."""
    with open_results(parts.folder, overwrite=False, is_input=lambda path: False) as results:
        error = write_series(_Cubes(parts.paths), series, overwrite=overwrite, storage=storage)
        for entry in results.manifest:
            if Path(entry.output).name == entry.output and "method" in entry.settings:
                results.remove(entry.output)
    if [path.name for path in parts.folder.iterdir()] == [MANIFEST]:
        with suppress(OSError):
            (parts.folder / MANIFEST).unlink()
            parts.folder.rmdir()
    return _SeriesSummary(series.parent, [series.name], written=1, storage_error=error)


class _SeriesSummary(Summary):
    def describe(self) -> str:
        """Return what was written, as sentences."""
        return super().describe().replace(f"1 cube to {self.folder}", str(self.paths[0]), 1)


class _Cubes(Sequence[Cube]):
    """Files that are read when indexed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return read_cube(self._paths[index])
