"""A folder with one grey image for each band, such as a CAVE scene."""

import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._output import holds_only
from bandlift.formats.containers.contents import deferred
from bandlift.formats.containers.names import counters, images_in, pattern, wavelengths_in
from bandlift.formats.cubes._stored import (
    Layer,
    NotACube,
    Request,
    Scaling,
    Stored,
    parse_record,
    record_text,
    sliced_layer,
    with_scalings,
)

_RECORD_FILE = "bandlift.json"
_CAVE_BANDS = range(1, 32)


def load(path: Path, request: Request) -> Stored:
    """Open a folder. Integer images are scaled to 0-1 by their bit depth, unless we wrote them."""
    if (path / _RECORD_FILE).is_file():
        return _load_ours(path)
    images = images_in(path)
    nested = path / path.resolve().name
    if not any(re.search(r"\d", image.stem) for image in images) and nested.is_dir():
        images = images_in(nested)
    images, wavelengths, is_cave = _bands(path, images, request.bands)
    is_evident = wavelengths is not None
    try:
        first, maximum = _grey(images[0])
        layer = _stack(images, lambda image: first if image == images[0] else _grey(image)[0])
    except InputError as error:
        raise error if is_evident else NotACube(str(error)) from None
    if layer.dtype.itemsize <= 2 and layer.dtype.kind != "f":  # Wider integers have no white.
        layer = replace(layer, scaling=Scaling(1 / (maximum or np.iinfo(layer.dtype).max)))
    return Stored(
        {"data": layer},
        wavelengths,
        "nm",
        {"quantity": "reflectance"} if is_cave else {},
        is_guess=is_cave or wavelengths_in([images[0].stem]) == [None],
        is_evident=is_evident,
        files=images,
    )


def _bands(folder: Path, images: list[Path], count: int | None) -> tuple[list[Path], Any, bool]:
    """Return the images that are bands, their wavelengths or None, and whether this is CAVE."""
    patterns = {pattern(image.stem) for image in images}
    # A band whose name lacks only the unit that the others have is not to be lost.
    stems = [i.stem + "nm" * (f"{pattern(i.stem)}nm" in patterns) for i in images]
    found = zip(images, wavelengths_in(stems), strict=True)
    named = {image: nm for image, nm in found if nm is not None}
    if len(set(named.values())) > 1 or (named and len(named) == len(images) == 1):
        _check_distinct(list(named), list(named.values()))
        return list(named), np.array(list(named.values())), False
    # Bands differ only in a number, which tells them from a preview or a mask.
    series: dict[str, list[Path]] = {}
    for image in images:
        series.setdefault(pattern(image.stem), []).append(image)
    shared, bands = max(series.items(), key=lambda item: len(item[1]), default=("", []))
    if count == len(images) and count != len(bands):
        return images, None, False
    if len(bands) < 2 or sum(len(others) == len(bands) for others in series.values()) > 1:
        raise NotACube(
            f"{folder} is not a cube: it does not hold one numbered series of band images. "
            "Name them by wavelength, like leaf_450nm.png, in a folder of their own."
        )
    varying = [np.array(column, dtype=float) for column in counters(bands)]
    _check_distinct(bands, [image.stem for image in bands])
    if len(varying) == 2 and np.all(np.diff(varying[0]) == 1):  # As in 01_400.png.
        del varying[0]
    if len(varying) != 1:
        return bands, None, False
    numbers = varying[0]
    if shared.endswith("_ms_#") and numbers.max() <= 31 and count in (None, 31):
        if missing := sorted(set(_CAVE_BANDS) - set(numbers)):
            raise InputError(
                f"{folder} looks like a CAVE scene, but lacks band {missing[0]} of 31. "
                "Copy it again, or give the wavelengths of the bands that it has."
            )
        return bands, 390 + 10 * numbers, True
    # Numbers in the optical range, too far apart to be counting frames.
    is_nm = numbers.min() >= 300 and numbers.max() <= 2500 and np.diff(numbers).min() > 1
    is_padded = any(re.search(r"(?<!\d)0\d{3}", image.stem) for image in bands)
    is_photo = any(re.match(r"_?(img|dsc)", image.stem, re.I) for image in bands)
    return bands, numbers if is_nm and not is_padded and not is_photo else None, False


def _check_distinct(images: Sequence[Path], bands: Sequence[object]) -> None:
    seen: dict[object, Path] = {}
    for image, band in zip(images, bands, strict=True):
        if seen.setdefault(band, image) is not image:
            raise NotACube(
                f"{image.parent} is not one cube: {seen[band].name} and {image.name} are the same "
                "band. Keep one image of each band in a folder."
            )


def _grey(path: Path) -> tuple[Array, int | None]:
    """Return an image's counts, and their largest possible value if that is not their type's."""
    from bandlift.formats._photos import read_stored

    stored = read_stored(path)
    samples = stored.upright[..., : None if stored.alpha == "none" else -1]
    if np.any(samples[..., 1:] != samples[..., :1]):
        raise NotACube(
            f"{path} is in colour or has several pages, so it is not one band of a cube. "
            "Keep only grey band images in its folder."
        )
    return samples[..., 0], stored.maximum


def _stack(images: Sequence[Path], decode: Callable[[Path], Array]) -> Layer:
    first = decode(images[0])
    check_size(str(images[0].parent), first.shape[0], first.shape[1], len(images))

    def read() -> Array:
        planes = np.empty((len(images), *first.shape), first.dtype)
        for band, path in enumerate(images):
            plane = decode(path) if band else first
            if (plane.shape, plane.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"{path} is {plane.dtype} shaped {plane.shape}, but {images[0].name} is "
                    f"{first.dtype} shaped {first.shape}. Export every band alike."
                )
            planes[band] = plane
        return planes

    return sliced_layer(deferred((len(images), *first.shape), first.dtype, read), (1, 2, 0))


def _file_names(layer: str, wavelengths: Sequence[float]) -> list[str]:
    if layer == "flags":
        return ["flags/flags.tif"]
    labels = (f"{wavelength:.4f}".rstrip("0").rstrip(".") for wavelength in wavelengths)
    return [f"{'std/' if layer == 'std' else ''}band_{label}nm.tif" for label in labels]


def _load_ours(path: Path) -> Stored:
    record = parse_record((path / _RECORD_FILE).read_bytes(), path)
    images = {
        name: [path / file for file in _file_names(name, record["wavelengths"])]
        for name in ("data", "std", "flags")
        if name == "data" or (name in record["layers"] and (path / name).is_dir())
    }
    layers = with_scalings(
        {name: _stack(paths, tifffile.imread) for name, paths in images.items()}, record
    )
    grid, files = np.array(record["wavelengths"], float), [*chain(*images.values())]
    return Stored(layers, grid, "nm", record["metadata"], is_ours=True, files=files)


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write a TIFF for each band, with `std` and `flags` in folders of their own."""
    for name, layer in stored.layers.items():
        for file, plane in zip(_file_names(name, stored.grid), layer.planes(), strict=True):
            (path / file).parent.mkdir(exist_ok=True)
            # Given a path, tifffile uses ndarray.tofile, which can miss a full disk.
            tifffile.imwrite(image := io.BytesIO(), plane, compression="zlib" if compress else None)
            (path / file).write_bytes(image.getbuffer())
    (path / _RECORD_FILE).write_text(record_text(stored, wavelengths=stored.grid))


def is_only_a_cube(folder: Path) -> bool:
    """Whether a folder holds a cube that bandlift wrote, and nothing else."""
    try:
        record: Any = json.loads((folder / _RECORD_FILE).read_bytes())
        ours = {f for name in record["layers"] for f in _file_names(name, record["wavelengths"])}
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return holds_only(folder, "|".join(map(re.escape, (*ours, _RECORD_FILE))))
