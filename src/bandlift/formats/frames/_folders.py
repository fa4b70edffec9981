"""The folders of frames that ``bandlift capture`` and ``bandlift simulate video`` write.

A capture can be opened at any moment of the run. ``frames/`` has a TIFF for each frame, and
``schedule.csv`` a row for each image. A frame is listed only once its file is whole.
``capture.json`` names the dark and white frames, the bit depth and the count of clipping.
"""

import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from bandlift._aliases import Array, Mask, Progress, no_progress
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._documents import write_json
from bandlift.formats._opening import check_format_version, decoding
from bandlift.formats._output import check_vacant, holds_only, staged_output, writing_to
from bandlift.formats._pictures import write_picture
from bandlift.formats.cubes import write_cube

RECORD = "capture.json"
FORMAT_VERSION = 1
_SPARE_BYTES = 2**16
_HEADINGS = b"file,frame,wavelength,time (s),exposure (ms)\n"
_SETTINGS = "simulation.json"
_SIMULATED = (
    r"(frames|truth)/frame\d+(\.std|\.flags)?\.(hdr|img)|moving/frame\d+\.png|simulation\.json"
)


def captured_options(clip: Path) -> dict[str, Any]:
    """Return the ``dark``, ``white``, ``bits`` and ``ceiling`` of a clip, if it was captured."""
    if not (path := clip / RECORD).is_file() or b'"capture_format"' not in path.read_bytes():
        return {}
    with decoding(path, "the record of a capture"):
        record = json.loads(path.read_bytes())
        check_format_version(clip, record["capture_format"], FORMAT_VERSION)
        return dict(record) | {name: clip / record[name] for name in ("dark", "white")}


def check_new_capture(folder: Path) -> None:
    """Refuse a folder that has anything in it: a measurement cannot be made again."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a capture replaces nothing. Name another.")
    check_vacant(folder / RECORD, overwrite=False)


class TakenBand(NamedTuple):
    """An image's wavelength in nm, the middle of its exposure in seconds, and that in ms."""

    wavelength: float
    time: float
    exposure: float


class CaptureWriter:
    """Writes a clip a frame at a time. A full disk spoils nothing that has been saved."""

    def __init__(self, folder: Path, dark: Cube, white: Cube, facts: Mapping[str, Any]) -> None:
        check_new_capture(folder)
        self._folder, self.record_path = folder, folder / RECORD
        self._record = {"capture_format": FORMAT_VERSION, **facts}
        for name, cube in (("dark", dark), ("white", white)):
            # As counts, since a perfect white may lie above the camera's full scale.
            counts = Cube(cube.data * (2 ** facts["bits"] - 1), cube.wavelengths)
            counts.metadata["scale"] = "counts"
            self._record[name] = f"{name}.ome.tif"
            write_cube(counts, folder / f"{name}.ome.tif")
        with writing_to(self._folder):
            (folder / "frames").mkdir()
            (folder / "schedule.csv").write_bytes(_HEADINGS)
            # The spare room lets the outcome be recorded on a disk that is full by then.
            unfinished = self._text({"ended": "without warning"})
            self.record_path.write_bytes(unfinished + b" " * _SPARE_BYTES)

    def add(self, number: int, images: Sequence[Array], bands: Sequence[TakenBand]) -> None:
        """Save a frame's images, and then list them."""
        name, encoded = f"frames/frame_{number:06d}.tif", io.BytesIO()
        tifffile.imwrite(encoded, np.stack(images), photometric="minisblack")
        rows = "".join(f"{name},{number},{nm:.10g},{t:.6f},{ms:.6g}\n" for nm, t, ms in bands)
        table = self._folder / "schedule.csv"
        with writing_to(self._folder):
            listed = table.stat().st_size
            try:
                (self._folder / name).write_bytes(encoded.getbuffer())
                with table.open("ab") as file:
                    file.write(rows.encode())
            except OSError:
                os.truncate(table, listed)
                (self._folder / name).unlink(missing_ok=True)
                raise

    def finish(self, outcome: Mapping[str, Any]) -> None:
        """Record how the run ended, in the room that was kept for it."""
        with writing_to(self._folder), self.record_path.open("r+b") as file:
            file.write(self._text(outcome))
            file.truncate()

    def _text(self, outcome: Mapping[str, Any]) -> bytes:
        return json.dumps(self._record | dict(outcome), indent=1).encode() + b"\n"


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
    with staged_output(lambda: [folder], overwrite=overwrite, may_delete=_is_simulated) as scratch:
        for index, (measured, truth, moving) in enumerate(shots):
            name = f"frame{index:0{digits}}"
            write_cube(measured, scratch / "frames" / f"{name}.hdr")
            write_cube(truth, scratch / "truth" / f"{name}.hdr")
            write_picture(moving.astype(float), scratch / "moving" / f"{name}.png")
            progress(index + 1, count)
        write_json(settings, scratch / _SETTINGS)


def _is_simulated(folder: Path) -> bool:
    return holds_only(folder, _SIMULATED if (folder / _SETTINGS).is_file() else "")
