"""A whole clip of cubes in one OME-TIFF or OME-Zarr, with axes of time and wavelength."""

import json
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, PathLike
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding
from bandlift.formats._output import check_free_space, check_replaceable, staged_output
from bandlift.formats._suffixes import STORAGES
from bandlift.formats.cubes._record import plain_metadata
from bandlift.formats.frames.series._series import FORMAT_VERSION, NO_DATA, Series

__all__ = ["Series", "check_series_output", "is_series_name", "open_series", "write_series"]

_TIFFS, _ZARRS = (".tif", ".tiff", ".btf"), (".zarr",)


def is_series_name(path: PathLike) -> bool:
    """Whether an output's name asks for one time series."""
    return Path(path).suffix.lower() in (*_TIFFS, *_ZARRS)


def check_series_output(path: PathLike, *, overwrite: bool, storage: str) -> None:
    """Refuse, before any long work, a time series that cannot be written."""
    if not is_series_name(path):
        raise InputError(f"Cannot tell how to write {path}. End it in .ome.tif or .ome.zarr.")
    if storage not in STORAGES:
        raise InputError(f"{storage!r} is not a storage. Choose from {', '.join(STORAGES)}.")
    may_delete = _module(Path(path)).is_only_a_series
    check_replaceable(lambda: [Path(path)], overwrite=overwrite, may_delete=may_delete)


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
    module, series = _module(target), _planned(cubes, target, storage)
    with staged_output(
        lambda: [target], overwrite=overwrite, may_delete=module.is_only_a_series
    ) as scratch:
        check_free_space(target, 0 if storage.endswith("compressed") else series.size)
        module.save(scratch, series, storage.endswith("compressed"))
    return series.scalings["data"][0] / 2 if series.scalings else None


def open_series(path: Path) -> Series | None:
    """Return the time series at a path, or None if `write_series` did not write it."""
    if not is_series_name(path) or path.is_dir() != (path.suffix.lower() in _ZARRS):
        return None
    with decoding(path, "what its name says"):
        found: tuple[str, Callable[[str, int], Array]] | None = _module(path).load(path)
        if found is None:
            return None
        record = json.loads(found[0])
        if record.pop("series_format") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer bandlift. Upgrade to read it.")
        return Series(planes=found[1], **record)


def _module(path: Path) -> Any:
    if is_zarr := path.suffix.lower() in _ZARRS:
        require("zarr", extra="zarr", purpose=f"The time series {path}")
    return import_module(f"{__name__}._ome_{'zarr' if is_zarr else 'tiff'}")


def _planned(cubes: Sequence[Cube], path: Path, storage: str) -> Series:
    """Read every cube once, to check it and to learn its metadata and the range of its values."""
    if not len(cubes):
        raise InputError(f"There is nothing to write to {path}: the clip has no frames.")
    first, metadata = cubes[0], []
    ranges = {name: [0.0, 0.0] for name in ("data", "std") if getattr(first, name) is not None}
    for index, cube in enumerate(cubes):
        is_alike = cube.shape == first.shape and (cube.std is None) == (first.std is None)
        if not (is_alike and same_grid(cube.wavelengths, first.wavelengths)):
            raise InputError(f"Frame {index} is unlike frame 0, so {path} cannot hold both.")
        metadata.append(plain_metadata(cube.metadata, path))
        for name, extremes in ranges.items():
            values, is_finite = getattr(cube, name), np.isfinite(getattr(cube, name))
            extremes[0] = min(extremes[0], float(values.min(initial=0, where=is_finite)))
            extremes[1] = max(extremes[1], float(values.max(initial=0, where=is_finite)))
    dtype = "uint16" if storage.startswith("uint16") else storage.replace("compressed", "float32")
    scalings = {
        name: ((high - low) / (NO_DATA - 1) or 1.0, low)
        for name, (low, high) in ranges.items()
        if dtype == "uint16"
    }

    def planes(name: str, index: int) -> Array:
        cube = cubes[index]
        if name == "flags":
            return (
                np.zeros((1, *cube.shape[:2]), np.uint8) if cube.flags is None else cube.flags[None]
            )
        values = np.moveaxis(getattr(cube, name), 2, 0)
        if name in scalings:
            gain, offset = scalings[name]
            values = np.where(np.isfinite(values), np.rint((values - offset) / gain), NO_DATA)
        return np.ascontiguousarray(values, dtype)

    shared = {k: v for k, v in metadata[0].items() if all(k in m and m[k] == v for m in metadata)}
    return Series(
        wavelengths=first.wavelengths.tolist(),
        shape=first.shape[:2],
        dtypes={**dict.fromkeys(ranges, dtype), "flags": "uint8"},
        scalings=scalings,
        highest={name: high for name, (_, high) in ranges.items()},
        shared=shared,
        own=[{key: value for key, value in m.items() if key not in shared} for m in metadata],
        planes=planes,
    )
