"""Cameras by name or from a table."""

from pathlib import Path
from typing import TypeAlias

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._camera_names import listed_name, measured_cameras, similar_names
from bandlift.formats._opening import looks_like_file
from bandlift.formats._sensitivities import read_camera
from bandlift.sensors._camera import Camera

CameraSource: TypeAlias = PathLike | Camera

_SUBFOLDERS = ("", "cameras/rawtoaces", "rawtoaces", "data/camera")


def load_camera(source: CameraSource, *, folder: PathLike | None = None) -> Camera:
    """Return a camera's spectral sensitivities.

    Args:
        source: The name of a measured camera, such as ``"Nikon D700"``, ``"rebel t3i"`` or
            ``"a7 III"``; or a CSV, TXT, XLSX, MAT or JSON file of sensitivity against wavelength.
        folder: A copy of rawtoaces-data, from which to read a named camera in place of the
            bundled measurement.

    Returns:
        The camera, with three channels in the order R, G, B.

    Example:
        >>> load_camera("rebel t3i").name
        'Canon EOS 600D'
    """
    if isinstance(source, Camera):
        return source
    text = str(source)
    if looks_like_file(text):
        return read_camera(Path(source))
    if camera := find_camera(text, folder=folder):
        return camera
    similar = similar_names(text)
    hint = f" The nearest names are {', '.join(similar)}." if similar else ""
    raise InputError(
        f"There is no measured camera or file called {text!r}.{hint} "
        "Run `bandlift cameras` for the list, or give a table of your camera's sensitivities."
    )


def find_camera(exif_name: str, *, folder: PathLike | None = None) -> Camera | None:
    """Return the measured camera with this make and model, or None for an unlisted body."""
    name = listed_name(exif_name)
    return None if name is None else _measured(name, folder)


def all_cameras() -> list[Camera]:
    """Return every measured camera."""
    return [_measured(name, None) for name in measured_cameras()]


def _measured(name: str, folder: PathLike | None) -> Camera:
    if folder is None:
        table = measured_cameras()[name]
        return Camera(table[0], table[1:], name)
    file = f"{name.replace(' ', '_')}_380_780_5.json"
    for path in (Path(folder, subfolder, file) for subfolder in _SUBFOLDERS):
        if path.is_file():
            return read_camera(path, name)
    raise InputError(f"{folder} has no {file}. Name no folder, to use the bundled measurement.")
