"""Clips as bandlift saves them: a time series of cubes, a capture, or a simulation.

A time series is one OME-TIFF or OME-Zarr. In a TIFF each layer is a series, and the first one's
description is bandlift's record. A Zarr is of OME's version 0.4, which the most viewers read. Its
root is the image of the values, ``std`` is a second image, and the flags are a label image.

A capture can be opened at any moment of the run. ``frames/`` has a TIFF for each frame, and
``schedule.csv`` a row for each image. A frame is listed only once its file is whole.
``capture.json`` names the dark and white frames, the bit depth and the count of clipping.
"""

import io
import json
import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from bandlift._aliases import Array, Floats, Mask, PathLike, Progress, no_progress
from bandlift._limits import check_size
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError, require
from bandlift.formats._opening import check_format_version, decoding, parse_xml
from bandlift.formats._output import (
    check_free_space,
    check_replaceable,
    check_vacant,
    holds_only,
    staged_output,
    write_json,
    writing_to,
)
from bandlift.formats._pictures import write_picture
from bandlift.formats.cubes import parse_storage, write_cube
from bandlift.formats.cubes._images import ome_metadata, tiff_writer
from bandlift.formats.cubes._stored import NO_DATA, Scaling, plain_metadata

_TIFFS, _ZARR = (".tif", ".tiff", ".btf"), ".zarr"
_ZARR_RECORD = "bandlift_series"
_ZARR_GROUPS = {"data": "", "std": "std", "flags": "labels/flags"}
_ZARR_FILES = r"(std/|labels/|labels/flags/)?((0/)?\.z(attrs|group|array)|0(/\d+){4})"
_BLOSC = {"id": "blosc", "cname": "zstd", "clevel": 3, "shuffle": 1}
_CHUNK_PIXELS = 2**17  # A smaller chunk takes longer to file than to write.
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Series:
    """The layers ``data``, ``flags`` and perhaps ``std`` of every frame.

    Attributes:
        wavelengths: In nm.
        shape: (rows, columns).
        dtypes: The stored type of each layer.
        scalings: The (gain, offset) of each layer that is stored in 16 bits.
        highest: The largest value of each layer, for a viewer's contrast.
        shared: The metadata that all frames have.
        own: The rest of each frame's.
        planes: Returns one layer of one frame as stored, (channels, rows, columns).
    """

    wavelengths: list[float]
    shape: tuple[int, int]
    dtypes: dict[str, str]
    scalings: dict[str, tuple[float, float]]
    highest: dict[str, float]
    shared: dict[str, Any]
    own: list[dict[str, Any]]
    planes: Callable[[str, int], Array]

    @property
    def record(self) -> str:
        """Everything but the planes, as JSON."""
        stated = {name: value for name, value in vars(self).items() if name != "planes"}
        return json.dumps({"series_format": FORMAT_VERSION, **stated})

    @property
    def metadata(self) -> list[dict[str, Any]]:
        """Each frame's metadata."""
        return [self.shared | own for own in self.own]

    @property
    def seconds(self) -> Floats | None:
        """When each frame was taken, or None if the frames are only numbered."""
        times = [metadata.get("time") for metadata in self.metadata]
        is_timed = all(isinstance(time, int | float) for time in times)
        is_timed &= self.shared.get("time_unit") != "frame"
        return np.array(times, float) if is_timed else None

    @property
    def interval(self) -> float | None:
        """The usual seconds from one frame to the next, if that is known."""
        seconds = self.seconds
        return None if seconds is None or len(seconds) < 2 else float(np.median(np.diff(seconds)))

    @property
    def size(self) -> int:
        """The bytes of its values, uncompressed."""
        return sum(math.prod(self.axes(n)) * np.dtype(t).itemsize for n, t in self.dtypes.items())

    @property
    def facts(self) -> dict[str, Any]:
        """What ``bandlift info`` says of it."""
        return {
            "frames": len(self.own),
            "seconds_apart": self.interval,
            "rows": self.shape[0],
            "columns": self.shape[1],
            "bands": len(self.wavelengths),
            "wavelengths": self.wavelengths,
            "stored_as": self.dtypes["data"],
            "has_std": "std" in self.dtypes,
            "metadata": self.shared,
        }

    def axes(self, name: str) -> tuple[int, int, int, int]:
        """Return a layer's (frames, channels, rows, columns)."""
        return len(self.own), 1 if name == "flags" else len(self.wavelengths), *self.shape

    def read(self, index: int) -> Cube:
        """Return a frame, in physical values."""
        layers = {name: np.moveaxis(self.planes(name, index), 0, 2) for name in self.dtypes}
        for name, (gain, offset) in self.scalings.items():
            values = np.where(layers[name] == NO_DATA, np.nan, layers[name] * gain + offset)
            layers[name] = values.astype(np.float32)
        flags, metadata = layers["flags"][..., 0], self.shared | self.own[index]
        return Cube(layers["data"], self.wavelengths, layers.get("std"), flags, metadata)


def is_series_name(path: PathLike) -> bool:
    """Whether an output's name asks for one time series."""
    return Path(path).suffix.lower() in (*_TIFFS, _ZARR)


def check_series_output(path: PathLike, *, overwrite: bool, storage: str) -> None:
    """Refuse, before any long work, a time series that cannot be written."""
    if not is_series_name(path):
        raise InputError(f"Cannot tell how to write {path}. End it in .ome.tif or .ome.zarr.")
    parse_storage(storage)
    if Path(path).suffix.lower() == _ZARR:
        _zarr(Path(path))
    check_replaceable(lambda: [Path(path)], overwrite=overwrite, may_delete=_is_ours)


@takes_xarray
def write_series(
    cubes: Sequence[Cube], path: PathLike, *, overwrite: bool = False, storage: str = "float32"
) -> float | None:
    """Write cubes as one time series, with their `std`, flags and metadata, whole or not at all.

    Args:
        cubes: Of one size and with the same bands. They are read several times, one at a time,
            so they may be a clip from `open_frames` that is larger than memory. Each is at
            ``metadata["time"]``, in seconds, or else at its number.
        path: Ends in ``.ome.tif`` or ``.ome.zarr``.
        overwrite: Whether to replace one that is there.
        storage: As for `write_cube`.

    Returns:
        The largest error that 16-bit storage added to a value, or None for other storage.

    Example:
        >>> from bandlift import open_frames
        >>> cubes = [Cube(np.full((4, 6, 2), t), [500, 600], metadata={"time": t}) for t in (0, 2)]
        >>> write_series(cubes, "dense.ome.tif")
        >>> open_frames("dense.ome.tif").times.tolist()
        [0.0, 2.0]
    """
    target = Path(path)
    check_series_output(target, overwrite=overwrite, storage=storage)
    series = _planned(cubes, target, storage)
    save = _save_zarr if target.suffix.lower() == _ZARR else _save_tiff
    compress = storage.endswith("compressed")
    with staged_output(lambda: [target], overwrite=overwrite, may_delete=_is_ours) as scratch:
        check_free_space(target, 0 if compress else series.size)
        save(scratch, series, compress)
    return series.scalings["data"][0] / 2 if series.scalings else None


def open_series(path: Path) -> Series | None:
    """Return the time series at a path, or None if `write_series` did not write it."""
    is_zarr = path.suffix.lower() == _ZARR
    if not is_series_name(path) or path.is_dir() != is_zarr:
        return None
    with decoding(path, "what its name says"), ExitStack() as resources:
        tiff = None if is_zarr else resources.enter_context(tifffile.TiffFile(path))
        if (text := _zarr_record(path) if tiff is None else _tiff_record(tiff)) is None:
            return None
        record = json.loads(text)
        check_format_version(path, record.pop("series_format"), FORMAT_VERSION)
        planes = _zarr_planes(path) if tiff is None else _tiff_planes(path, tiff, record)
        return Series(planes=planes, **record)


def _planned(cubes: Sequence[Cube], path: Path, storage: str) -> Series:
    """Read every cube once, to check it and to learn its metadata and the range of its values."""
    if not len(cubes):
        raise InputError(f"There is nothing to write to {path}: the clip has no frames.")
    first, metadata = cubes[0], []
    floats, is_16_bit, _ = parse_storage(storage)
    ranges = {name: (0.0, 0.0) for name in ("data", "std") if getattr(first, name) is not None}
    for index, cube in enumerate(cubes):
        is_alike = cube.shape == first.shape and (cube.std is None) == (first.std is None)
        if not (is_alike and same_grid(cube.wavelengths, first.wavelengths)):
            raise InputError(f"Frame {index} is unlike frame 0, so {path} cannot hold both.")
        metadata.append(plain_metadata(cube.metadata, path))
        for name, (low, high) in ranges.items():
            values = getattr(cube, name)
            top = np.fmax.reduce(values, axis=None)
            if is_16_bit:
                low = min(low, float(np.fmin.reduce(values, axis=None)))
            elif top == np.inf:  # which would spoil a viewer's contrast
                top = values.max(initial=0, where=values < top)
            ranges[name] = low, max(high, float(top))
    dtype, scaled = ("uint16", ranges) if is_16_bit else (floats.name, {})
    scalings = {name: Scaling.spanning(*ends, path) for name, ends in scaled.items()}

    def planes(name: str, index: int) -> Array:
        cube = cubes[index]
        if name == "flags":
            return np.zeros((1, *cube.shape[:2]), "u1") if cube.flags is None else cube.flags[None]
        values = getattr(cube, name).transpose(2, 0, 1)
        return np.ascontiguousarray(scalings[name].quantised(values) if scaled else values, dtype)

    shared = {k: v for k, v in metadata[0].items() if all(k in m and m[k] == v for m in metadata)}
    return Series(
        wavelengths=first.wavelengths.tolist(),
        shape=first.shape[:2],
        dtypes={**dict.fromkeys(ranges, dtype), "flags": "uint8"},
        scalings={name: (float(s.gain), float(s.offset)) for name, s in scalings.items()},
        highest={name: high for name, (_, high) in ranges.items()},
        shared=shared,
        own=[{key: value for key, value in m.items() if key not in shared} for m in metadata],
        planes=planes,
    )


def _save_tiff(path: Path, series: Series, compress: bool) -> None:
    """Write the axes TCYX, with each channel's wavelength and each plane's time."""
    with tiff_writer(path, series.size, is_ome=True, compress=compress) as write:
        for name, dtype in series.dtypes.items():
            metadata = ome_metadata(name, "TCYX", series.wavelengths)
            if series.interval:
                metadata |= {"TimeIncrement": series.interval, "TimeIncrementUnit": "s"}
            if name == "data":
                metadata["Description"] = series.record
            if name == "data" and (seconds := series.seconds) is not None:  # OME's default unit
                metadata["Plane"] = {"DeltaT": np.repeat(seconds, len(series.wavelengths)).tolist()}
            frames = (series.planes(name, index) for index in range(len(series.own)))
            # A small frame is written sooner whole, and tifffile compresses only page by page.
            is_whole = not compress and math.prod(series.axes(name)[1:]) < _CHUNK_PIXELS
            parts = frames if is_whole else chain.from_iterable(frames)
            write(parts, series.axes(name), dtype, metadata=metadata)


def _tiff_record(tiff: Any) -> str | None:
    if tiff.pages.first.software != "bandlift" or not tiff.is_ome:
        return None
    # The rest of the XML describes every plane, and would take far more memory to parse.
    found = re.search("<Description>.*?</Description>", tiff.ome_metadata)
    return parse_xml(found[0]).text if found and "series_format" in found[0] else None


def _tiff_planes(path: Path, tiff: Any, record: dict[str, Any]) -> Callable[[str, int], Array]:
    """Return the reader of a TIFF's planes, which lie layer after layer and frame after frame."""
    frames, bands = len(record["own"]), len(record["wavelengths"])
    # Unlike tifffile's series, its pages keep only where each one lies.
    pages, lock = tiff.pages, threading.Lock()

    def planes(name: str, index: int) -> Array:
        count = 1 if name == "flags" else bands
        first = list(record["dtypes"]).index(name) * frames * bands + index * count
        with lock, decoding(path, "a TIFF"), closing(tiff.filehandle) as file:
            file.open()  # and not the TIFF, whose first page holds the XML of the whole clip
            if len(pages) < frames * (bands * (len(record["dtypes"]) - 1) + 1):
                raise InputError(f"{path} lacks some of its planes. Copy it again.")
            own = [pages[number].aspage() for number in range(first, first + count)]
            for page in own:
                check_size(str(path), page.imagelength, page.imagewidth, bands)
            return np.stack([page.asarray() for page in own])

    return planes


def _save_zarr(path: Path, series: Series, compress: bool) -> None:
    """Write the axes t, c, y and x. A chunk is one band of a frame, or of several small frames."""
    zarr, count = _zarr(path), len(series.own)
    step = min(count, max(_CHUNK_PIXELS // math.prod(series.shape), 1))
    root = zarr.create_group(path, zarr_format=2, attributes={_ZARR_RECORD: series.record})
    root.create_group("labels", attributes={"labels": ["flags"]})
    for name, dtype in series.dtypes.items():
        group = root.create_group(_ZARR_GROUPS[name]) if _ZARR_GROUPS[name] else root
        group.attrs.update(_zarr_metadata(series, name))
        array = group.create_array(
            "0",
            shape=series.axes(name),
            dtype=dtype,
            chunks=(step, 1, *series.shape),
            fill_value=0,
            compressors=_BLOSC if compress or name == "flags" else None,
            chunk_key_encoding={"name": "v2", "separator": "/"},
            config={"write_empty_chunks": True},  # so that a lost one can be noticed
        )
        for start in range(0, count, step):
            frames = [series.planes(name, index) for index in range(count)[start : start + step]]
            array[start : start + step] = np.stack(frames) if step > 1 else frames[0][None]


def _zarr_metadata(series: Series, name: str) -> dict[str, Any]:
    axes = [
        {"name": "t", "type": "time"} | ({"unit": "second"} if series.interval else {}),
        {"name": "c", "type": "channel"},
        *({"name": axis, "type": "space"} for axis in "yx"),
    ]
    scale = {"type": "scale", "scale": [series.interval or 1.0, 1.0, 1.0, 1.0]}
    datasets = [{"path": "0", "coordinateTransformations": [scale]}]
    image = {"multiscales": [{"version": "0.4", "name": name, "axes": axes, "datasets": datasets}]}
    if name == "flags":
        return image | {"image-label": {"version": "0.4"}}
    top = NO_DATA if name in series.scalings else series.highest[name] or 1.0
    shown = {"color": "FFFFFF", "window": {"min": 0, "max": top, "start": 0, "end": top}}
    middle = (grid := series.wavelengths)[len(grid) // 2]
    channels = [{"label": f"{nm:g} nm", "active": nm == middle, **shown} for nm in grid]
    return image | {"omero": {"version": "0.4", "channels": channels}}


def _zarr_planes(path: Path) -> Callable[[str, int], Array]:
    """Return the reader of a Zarr's planes. It keeps the frames that share their chunks."""

    @lru_cache(maxsize=len(_ZARR_GROUPS))
    def chunks(name: str, number: int) -> Array:
        folder = path / _ZARR_GROUPS[name] / "0"
        with decoding(path, "a Zarr"):
            array = _zarr(path).open_array(folder, mode="r", zarr_format=2)
            if not all((folder / f"{number}/{n}/0/0").is_file() for n in range(array.shape[1])):
                raise InputError(f"{path} lacks some chunks of its {name}. Copy it again.")
            return np.asarray(array.blocks[number])

    step = json.loads((path / "0/.zarray").read_bytes())["chunks"][0]
    return lambda name, index: chunks(name, index // step)[index % step].copy()


def _zarr(path: Path) -> Any:
    return require("zarr", extra="zarr", purpose=f"The time series {path}")


def _zarr_record(folder: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((folder / ".zattrs").read_bytes())[_ZARR_RECORD])
    return None


def _is_ours(folder: Path) -> bool:
    """Whether a Zarr is empty, or holds a time series that bandlift wrote and nothing else."""
    ours = _ZARR_FILES if _zarr_record(folder) else ""
    return folder.suffix.lower() == _ZARR and holds_only(folder, ours)


# Captures and simulations


CAPTURE_RECORD = "capture.json"
CAPTURE_VERSION = 1
_SPARE_BYTES = 2**16
_HEADINGS = b"file,frame,wavelength,time (s),exposure (ms)\n"
_SETTINGS = "simulation.json"
_SIMULATED = (
    r"(frames|truth)/frame\d+(\.std|\.flags)?\.(hdr|img)|moving/frame\d+\.png|simulation\.json"
)


def captured_options(clip: Path) -> dict[str, Any]:
    """Return the ``dark``, ``white``, ``bits`` and ``ceiling`` of a clip, if it was captured."""
    path = clip / CAPTURE_RECORD
    if not path.is_file() or b'"capture_format"' not in path.read_bytes():
        return {}
    with decoding(path, "the record of a capture"):
        record = json.loads(path.read_bytes())
        check_format_version(clip, record["capture_format"], CAPTURE_VERSION)
        return dict(record) | {name: clip / record[name] for name in ("dark", "white")}


def check_new_capture(folder: Path) -> None:
    """Refuse a folder that has anything in it: a measurement cannot be made again."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a capture replaces nothing. Name another.")
    check_vacant(folder / CAPTURE_RECORD, overwrite=False)


class TakenBand(NamedTuple):
    """An image's wavelength in nm, the middle of its exposure in seconds, and that in ms."""

    wavelength: float
    time: float
    exposure: float


class CaptureWriter:
    """Writes a clip a frame at a time. A full disk spoils nothing that has been saved."""

    def __init__(self, folder: Path, dark: Cube, white: Cube, facts: Mapping[str, Any]) -> None:
        check_new_capture(folder)
        self._folder, self.record_path = folder, folder / CAPTURE_RECORD
        self._record = {"capture_format": CAPTURE_VERSION, **facts}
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
