"""Options that serve many photos, or other processes."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bandlift.calibration._profile_file import load_profile
from bandlift.formats._cameras import load_camera
from bandlift.formats._illuminants import load_illuminant
from bandlift.formats._opening import first_bytes
from bandlift.models._storage import load_model
from bandlift.photo._options import PhotoOptions, chart_choice

_LOADERS: dict[str, Any] = {
    "camera": load_camera,
    "illuminant": load_illuminant,
    "profile": load_profile,
    "chart": chart_choice,
}


def preloaded(options: PhotoOptions) -> PhotoOptions:
    """Return the options with each file loaded or, if it is a photo, as an absolute `Path`."""
    loaded: dict[str, Any] = {"model": load_model(options.model)}
    for item in fields(options):
        if (value := getattr(options, item.name)) is None or item.name in loaded:
            continue
        if item.name in _LOADERS:
            loaded[item.name] = _LOADERS[item.name](value)
        elif isinstance(value, str | os.PathLike) and "PathLike" in str(item.type):
            first_bytes(Path(value))
            loaded[item.name] = Path(value).absolute()
    return replace(options, **loaded)
