"""Model files: an ``.npz`` of arrays beside a JSON header, with no pickle."""

from __future__ import annotations

import json
import os
import tokenize
import zipfile
import zlib
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import PathLike
from bandlift._version import __version__
from bandlift._wavelengths import same_grid, sorted_grid
from bandlift.errors import InputError
from bandlift.formats._output import atomic_output
from bandlift.models._methods import METHODS, find_method, method_names

if TYPE_CHECKING:
    from bandlift.models._base import Model

FORMAT_VERSION = 2  # which added fields with defaults, so that format 1 opens as it is
_HEADER = "bandlift_model"
_DAMAGE = (
    *(ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, MemoryError, OSError),
    *(RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def save_model(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model, whole or not at all."""
    parameters = model.parameters()
    arrays: dict[str, Any] = {k: v for k, v in parameters.items() if isinstance(v, np.ndarray)}
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "method": model.method,
        "package": type(model).__module__.partition(".")[0],
        "values": {name: value for name, value in parameters.items() if name not in arrays},
    }
    arrays[_HEADER] = np.array(json.dumps(header))
    with atomic_output(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


def is_model(path: PathLike) -> bool:
    """Whether a file looks like a saved model."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_HEADER}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def load_model(source: PathLike | Model | None = None) -> Model:
    """Open a model.

    Args:
        source: A file that `Model.save` wrote, or None for the bundled model. A `Model` is
            returned as it is.

    Returns:
        The model, checked for damage.

    Example:
        >>> load_model()
        <mixture model of reflectance, 31 bands>
    """
    if source is None:
        return _bundled_model()
    if not isinstance(source, str | os.PathLike):
        return source
    if not Path(source).is_file():
        raise InputError(f"There is no model file {source}. Check the path, or run bandlift train.")
    try:
        with Path(source).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _unpack(archive, source)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{source} is damaged or is not a bandlift model ({error}). "
            "Copy it again, or make a new one with bandlift train."
        ) from error


def _unpack(archive: Any, source: PathLike) -> Model:
    if _HEADER not in archive:
        raise ValueError("it has no model header")
    header = json.loads(archive[_HEADER].item())
    method, package = header["method"], header.get("package", "bandlift")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{source} was written by a newer bandlift (format {header['format_version']}). "
            "Upgrade bandlift to open it."
        )
    if method not in METHODS and method not in method_names():
        raise InputError(
            f"{source} is a model of the method {method!r}, which is not installed. Install or "
            f"upgrade the package that provides it ({package!r} wrote the file)."
        )
    arrays = {name: archive[name] for name in archive if name != _HEADER}
    model: Model = find_method(method).load("model")(**arrays, **header["values"])
    try:
        grid, _ = sorted_grid(model.wavelengths, "the model")
    except InputError as error:
        raise ValueError("its wavelengths are not valid") from error
    known = model.quantity in ("reflectance", "radiance") and 0 < model.scale < np.inf
    if not (known and same_grid(grid, model.wavelengths)):
        raise ValueError("its header is not valid")
    model.validate()
    return model


@cache
def _bundled_model() -> Model:
    with as_file(files("bandlift") / "data/bundled_model.npz") as path:
        return load_model(path)
