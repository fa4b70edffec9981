"""The folder that ``simulate video`` writes: measured frames, their truth and what moves."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bandlift._aliases import Mask, Progress, no_progress
from bandlift.cube import Cube
from bandlift.formats._documents import write_json
from bandlift.formats._output import holds_only, staged_output
from bandlift.formats._pictures import write_picture
from bandlift.formats.cubes import write_cube

_SETTINGS = "simulation.json"
_OURS = r"(frames|truth)/frame\d+(\.std|\.flags)?\.(hdr|img)|moving/frame\d+\.png|simulation\.json"


def write_simulated_clip(
    shots: Iterable[tuple[Cube, Cube, Mask]],
    folder: Path,
    *,
    count: int,
    settings: Mapping[str, Any],
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> None:
    """Write `count` of (measured frame, true frame, moving pixels), whole or not at all.

    An earlier simulation is replaced only if nothing else has been put in its folder.
    """
    digits = max(len(str(count - 1)), 4)
    with staged_output(lambda: [folder], overwrite=overwrite, may_delete=_is_ours) as scratch:
        for index, (measured, truth, moving) in enumerate(shots):
            name = f"frame{index:0{digits}}"
            write_cube(measured, scratch / "frames" / f"{name}.hdr")
            write_cube(truth, scratch / "truth" / f"{name}.hdr")
            write_picture(moving.astype(float), scratch / "moving" / f"{name}.png")
            progress(index + 1, count)
        write_json(settings, scratch / _SETTINGS)


def _is_ours(folder: Path) -> bool:
    return holds_only(folder, _OURS if (folder / _SETTINGS).is_file() else "")
