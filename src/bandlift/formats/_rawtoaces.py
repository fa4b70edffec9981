"""The measured cameras of the Academy Software Foundation's rawtoaces-data (Apache-2.0)."""

import os
from functools import cache
from importlib import resources
from pathlib import Path

from bandlift._aliases import PathLike
from bandlift.errors import InputError

PROJECT = "AcademySoftwareFoundation/rawtoaces-data"
COMMIT = "e9b8503cf8a0641f40e5345d9757bde60c15f423"
ADDRESS = f"https://raw.githubusercontent.com/{PROJECT}/{COMMIT}/data/camera/"

_ENDING = "_380_780_5.json"
_SUBFOLDERS = ("", "cameras/rawtoaces", "rawtoaces", "data/camera")
_TIMEOUT = 15


@cache
def _checksums() -> dict[str, str]:
    listing = resources.files("bandlift.formats").joinpath("rawtoaces.sha256").read_text("ascii")
    return {file: checksum for checksum, file in map(str.split, listing.splitlines())}


def camera_names() -> list[str]:
    """Return the name of every measured camera. Nothing is downloaded."""
    return [file.removesuffix(_ENDING).replace("_", " ") for file in _checksums()]


def camera_file(name: str, folder: PathLike | None = None) -> Path:
    """Return a listed camera's file: from a folder, BANDLIFT_DATA, the cache or a download."""
    file = name.replace(" ", "_") + _ENDING
    root = folder or os.environ.get("BANDLIFT_DATA")
    for place in (Path(root, subfolder, file) for subfolder in _SUBFOLDERS) if root else ():
        if place.is_file():
            return place
    if folder:
        raise InputError(f"{folder} has no {file}. Copy it there from {PROJECT} on GitHub.")
    return _cached(name, file)


def _cached(name: str, file: str) -> Path:
    import pooch

    cache_folder = Path(os.environ.get("BANDLIFT_CACHE") or pooch.os_cache("bandlift"), COMMIT[:8])
    path, checksum = cache_folder / file, _checksums()[file]
    if path.is_file() and pooch.file_hash(str(path)) == checksum:
        return path
    if os.environ.get("BANDLIFT_OFFLINE", "0") not in ("", "0"):
        cause = "BANDLIFT_OFFLINE is set"
    else:
        try:
            downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
            return Path(
                pooch.retrieve(ADDRESS + file, checksum, file, cache_folder, None, downloader)
            )
        except ValueError:
            cause = "what arrived has the wrong checksum"
        except OSError as error:
            cause = error.strerror or f"the request failed with {type(error).__name__}"
    raise InputError(
        f"Cannot download the {name}: {cause}. To work offline, save {ADDRESS}{file} "
        "in a folder and set BANDLIFT_DATA to that folder, or give the file's path as the camera."
    )
