"""Spectral OpenEXR, in the layout of Fichet, Pacanowski and Wilkie (2021) or of the KAIST set."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError, require
from bandlift.formats.containers.arrays import read_exr_header, read_exr_planes
from bandlift.formats.containers.contents import deferred
from bandlift.formats.cubes._stored import (
    RECORD,
    Layer,
    NotACube,
    Request,
    Stored,
    carried_as,
    chosen_cube,
    parse_record,
    record_text,
    restored,
    sliced_layer,
)

OpenEXR = require("OpenEXR", extra="exr", purpose="A cube in OpenEXR")
# T.450,5nm, left.S0.450nm or w450nm. Bispectral channels, T.400nm.500nm, do not match.
_CHANNEL = re.compile(r"((?:[A-Za-z_]\w*\.)*|w)(\d+(?:[,.]\d*)?(?:[eE][+-]?\d+)?)(nm|um|mm|m)")
_NOT_SPECTRA = ("std", "S1", "S2", "S3")
_QUANTITIES = {"T": "reflectance", "w": "reflectance", "S0": "radiance"}


def load(path: Path, request: Request) -> Stored:
    """Open the spectral channels, passing over the RGB preview and any polarisation."""
    header, names, size = read_exr_header(path)
    record = parse_record(header.get(RECORD), path)
    groups: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_CHANNEL.fullmatch, names)):
        groups.setdefault(match[1].rstrip("."), []).append(match)
    shapes = {g: (*size, len(groups[g])) for g in groups if not g.endswith(_NOT_SPECTRA)}
    if not shapes:
        raise NotACube(
            f"{path} is not a cube: it has no spectral channels, such as T.550nm or S0.550nm. "
            "If it is a photo, use bandlift recover."
        )
    chosen = chosen_cube(path, "spectral layers", shapes, request)
    if not OpenEXR.InputFile(str(path)).isComplete():
        raise InputError(f"{path} holds fewer bytes than its header describes. Copy it again.")

    channels = cache(lambda: read_exr_planes(path))

    def layer(planes: list[str], dtype: str = "f4") -> Layer:
        def read() -> Array:
            return np.array([channels()[name] for name in planes], dtype)

        return sliced_layer(deferred((len(planes), *size), dtype, read), (1, 2, 0))

    bands = groups[chosen]
    layers = {"data": restored(layer([band[0] for band in bands]), record.get("dtype"))}
    if record and "std" in groups:
        layers["std"] = layer([f"std.{band[2]}{band[3]}" for band in bands])
    if record and "flags" in names:
        layers["flags"] = layer(["flags"], "u1")
    wavelengths = np.array([band[2].replace(",", ".") for band in bands], dtype=float)
    units = {band[3] for band in bands}
    quantity = _QUANTITIES.get(chosen.rpartition(".")[2])
    metadata = record.get("metadata", {"quantity": quantity} if quantity else {})
    return Stored(layers, wavelengths, " and ".join(sorted(units)), metadata, is_ours=bool(record))


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write float32 channels, with the RGB preview that the layout recommends."""
    is_radiance = stored.metadata.get("quantity") == "radiance"
    labels = [np.format_float_positional(nm, min_digits=6).replace(".", ",") for nm in stored.grid]
    prefixes = {"data": "S0" if is_radiance else "T", "std": "std"}
    channels: dict[str, Array] = {}
    for name, layer in stored.layers.items():
        names = [f"{prefixes[name]}.{nm}nm" for nm in labels] if name in prefixes else [name]
        channels |= zip(names, carried_as(layer, "float32", path.name).planes(), strict=True)
    channels |= _preview(list(channels.values())[: len(labels)], stored.grid, is_radiance)
    header = {
        "compression": OpenEXR.ZIP_COMPRESSION if compress else OpenEXR.NO_COMPRESSION,
        "type": OpenEXR.scanlineimage,
        "spectralLayoutVersion": "1.0",
        RECORD: record_text(stored, dtype=stored.data.dtype.name),
    } | ({"emissiveUnits": "W.m^-2.sr^-1"} if is_radiance else {})
    try:
        OpenEXR.File(header, channels).write(str(path))
        # The library writes its last bytes in a destructor, which cannot report a full disk.
        if not OpenEXR.InputFile(str(path)).isComplete():
            raise RuntimeError("the file was cut short")
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _preview(planes: list[Array], grid: list[float], is_radiance: bool) -> dict[str, Array]:
    if grid[0] > 450 or grid[-1] < 650:
        return {}
    from bandlift.sensors._colorimetry import srgb_matrix
    from bandlift.sensors._illuminant import standard_illuminant
    from bandlift.sensors._matrix import illuminant_in_bands

    daylight, bands = standard_illuminant("D65"), np.array(grid)
    matrix = srgb_matrix(daylight, bands)
    if is_radiance:  # the illuminant is in the values already
        matrix /= np.maximum(illuminant_in_bands(daylight, bands), 1e-6)
    colours = np.zeros((3, *planes[0].shape), np.float32)
    with np.errstate(all="ignore"):
        for weights, plane in zip(matrix.T.astype(np.float32), planes, strict=True):
            colours += weights[:, None, None] * plane
    return dict(zip("RGB", colours, strict=True))
