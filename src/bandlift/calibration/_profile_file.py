"""Reading a saved profile, and checking every number in it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift.calibration._known.spectra import KnownSpectra
from bandlift.calibration._profile import (
    FORMAT,
    FORMAT_VERSION,
    TONE_KNOTS,
    PatchError,
    Profile,
    Response,
)
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant

_MOST_BYTES = 2**26


def load_profile(source: PathLike | Profile) -> Profile:
    """Return the profile that `calibrate` saved.

    Args:
        source: The profile's JSON file, or a profile, which is returned as it is.

    Returns:
        A profile for ``recover(photo, profile=profile)``.
    """
    if isinstance(source, Profile):
        return source
    path = Path(source)
    document = {}
    if b"{" in first_bytes(path, 8) and path.stat().st_size <= _MOST_BYTES:
        with decoding(path, "a bandlift profile"):
            document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a bandlift profile. Make one from a photo of a chart with bandlift "
            "calibrate. ICC and DCP profiles hold no spectral sensitivities."
        )
    with decoding(path, "a bandlift profile"):
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer bandlift. Upgrade, or calibrate again."
            )
        try:
            return _unpack(document)
        except InputError as error:  # about a camera or an illuminant that the user never gave
            raise ValueError(error) from error


def _unpack(document: dict[str, Any]) -> Profile:
    camera = None if document["camera"] is None else Camera(**document["camera"])
    channels = 3 if camera is None else len(camera.curves)
    tone, white, flare, matrix = map(document["response"].get, ("tone", "white", "flare", "matrix"))
    if document["space"] not in ("raw", "linear", "srgb") or not document["errors"]:
        raise ValueError("its kind of photo or its errors are missing")
    # Version 1 lacks the known spectra and what follows them.
    known = _known(document["known"], channels) if document.get("known") else None
    corners = document["corners"]
    return Profile(
        source=str(document["source"]),
        space=document["space"],
        body=None if document["body"] is None else str(document["body"]),
        camera=camera,
        illuminant=Illuminant(**document["illuminant"]),
        response=Response(
            tone=None if tone is None else _numbers(tone, TONE_KNOTS.shape, above=0),
            white=_numbers(white, (channels,), above=0),
            flare=_numbers(flare, (channels,)),
            toe=float(_numbers(document["response"]["toe"], (), above=0)),
            matrix=None if matrix is None else _numbers(matrix, (channels, channels)),
        ),
        brightness=float(_numbers(document["brightness"], (), above=0)),
        camera_error=float(_numbers(document["camera_error"], ())),
        errors=_errors(document["errors"]),
        corners=tuple((x, y) for x, y in _numbers(corners, (4, 2)).tolist()) if corners else (),
        warnings=tuple(map(str, document["warnings"])),
        reference=str(document["reference"]) if document.get("reference") else None,
        known=known,
        is_colorimetric=bool(document.get("is_colorimetric")),
        misfits=None if known is None else _numbers(document["misfits"], known.readings.shape),
        uncalibrated_errors=_errors(document.get("uncalibrated_errors", ())),
        further=tuple(map(_unpack, document.get("further", ()))),
    )


def _errors(rows: list[dict[str, Any]]) -> tuple[PatchError, ...]:
    return tuple(
        PatchError(str(row["patch"]), *map(float, (row["sam"], row["rmse"], row["ciede2000"])))
        for row in rows
    )


def _known(stored: dict[str, Any], channels: int) -> KnownSpectra:
    count, wavelengths = len(stored["names"]), np.ravel(stored["wavelengths"])
    _numbers(np.diff(wavelengths), (max(len(wavelengths) - 1, 1),), above=0)
    return KnownSpectra(
        str(stored["kind"]),
        tuple(map(str, stored["names"])),
        _numbers(stored["readings"], (count, channels)),
        _numbers(stored["spectra"], (count, len(wavelengths))),
        _numbers(wavelengths, wavelengths.shape),
    )


def _numbers(values: Any, shape: tuple[int, ...], above: float = -np.inf) -> Floats:
    """Kernels index these arrays unchecked."""
    array = np.array(values, float)
    if array.shape != shape or not np.all(np.isfinite(array) & (array > above)):
        raise ValueError("some of its numbers are missing or impossible")
    return array
