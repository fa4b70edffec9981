"""Cameras by name or from a table."""

from pathlib import Path
from typing import TypeAlias

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._camera_names import listed_name, similar_names
from bandlift.formats._opening import looks_like_file
from bandlift.formats._rawtoaces import camera_file, camera_names
from bandlift.formats._sensitivities import read_camera
from bandlift.sensors._camera import Camera

CameraSource: TypeAlias = PathLike | Camera


def load_camera(source: CameraSource, *, folder: PathLike | None = None) -> Camera:
    """Return a camera's spectral sensitivities.

    Args:
        source: The name of a measured camera, such as ``"Nikon D700"``, ``"rebel t3i"`` or
            ``"a7 III"``; or a CSV, TXT, XLSX, MAT or JSON file of sensitivity against wavelength.
        folder: Holds the measured cameras' files, so that none is downloaded. By default they
            are looked for in BANDLIFT_DATA, and then downloaded once.

    Returns:
        The camera, with three channels in the order R, G, B.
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
    return None if name is None else read_camera(camera_file(name, folder), name)


def all_cameras(*, folder: PathLike | None = None) -> list[Camera]:
    """Return every measured camera, downloading those that are not at hand."""
    return [read_camera(camera_file(name, folder), name) for name in camera_names()]
