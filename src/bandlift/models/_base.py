"""What every method's model offers: fitting, storage, and an estimator for a given sensor."""

import hashlib
import json
import os
import pickle
import tokenize
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache, wraps
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, PathLike
from bandlift._version import __version__
from bandlift._wavelengths import same_grid, sorted_grid
from bandlift.errors import InputError
from bandlift.formats._output import atomic_output
from bandlift.models._methods import METHODS, find_method, method_names
from bandlift.sensors._sensor import Sensor

Quantity: TypeAlias = Literal["reflectance", "radiance"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

MID_GREY = 0.18
"""The share of white at which channels' noise is compared."""

WHITE_QUANTILE = 0.995
"""Without a reference, this quantile of each pixel's brightest channel stands in for white."""

TYPICAL_NOISE = 0.001
"""Of a good photo, as a share of white."""

_MOST_IMBALANCE = 1e3  # a wider ratio between channels' noise would lose the noisiest to rounding


def smooth_kernel(wavelengths: Floats, length: float) -> Floats:
    """Return the Matern 3/2 correlation between bands, for a length in nm."""
    distance = np.sqrt(3) * np.abs(wavelengths[:, None] - wavelengths) / length
    return np.asarray((1 + distance) * np.exp(-distance))


def smoothest_spectra(matrix: Floats, covariance: Floats, rcond: float) -> Floats:
    """Return the likeliest spectrum that gives 1 in each channel and 0 in the others, (M, L).

    Directions of the channels with less than `rcond` of the largest variance are not followed.
    """
    cross = np.einsum("ca,ab->cb", matrix, covariance)
    inverse = np.linalg.pinv(np.einsum("cb,db->cd", cross, matrix), rcond=rcond, hermitian=True)
    return np.asarray(np.einsum("cd,db->cb", inverse, cross))


def check_spectra(name: str, spectra: Array, bands: int, dimensions: int = 2) -> None:
    """Raise `ValueError` unless a model's parameter is finite spectra on its bands."""
    if not (
        isinstance(spectra, np.ndarray)
        and spectra.dtype.kind == "f"
        and spectra.ndim == dimensions
        and spectra.shape[-1] == bands
        and spectra.size > 0
        and np.isfinite(spectra).all()
    ):
        raise ValueError(f"its {name} are not finite spectra of {bands} bands")


@dataclass(frozen=True)
class TrainingCube:
    """One training cube or table, which may be larger than memory.

    Attributes:
        name: What messages call it.
        shape: (rows, columns). A table of spectra is one column.
        is_table: Whether its spectra are separate materials rather than neighbouring pixels.
        read: Returns the given rows as float32 (rows, columns, bands) on the training grid,
            divided by the training scale. Masked pixels are NaN.
    """

    name: str
    shape: tuple[int, int]
    is_table: bool
    read: Callable[[slice], Floats]

    def strips(self, multiple: int = 8) -> Iterator[Floats]:
        """Yield the cube from top to bottom, in strips whose height is a multiple of this."""
        height = max(1, 2**16 // self.shape[1] // multiple) * multiple
        for start in range(0, self.shape[0], height):
            yield self.read(slice(start, start + height))


@dataclass(frozen=True)
class TrainingSet:
    """What a method is fitted to: cubes on one grid, divided by `scale` to lie in about 0-1."""

    cubes: Sequence[TrainingCube]
    wavelengths: Floats
    quantity: Quantity = "reflectance"
    scale: float = 1.0


class Shading(NamedTuple):
    """The natural log of the light on a photo's pixels, where 0 is the light on its white."""

    mean: float
    spread: float


@dataclass(frozen=True, eq=False)
class Conditions:
    """How a photo was measured.

    Attributes:
        sensor: On the model's bands. The rows of its T sum to 1, and are partly negative for sRGB.
        white: The value of a perfect white in the photo: 1 with a white reference, and
            otherwise a high quantile of the photo.
        denoise: Whether a noisy colour may move toward likelier ones. That lowers each pixel's
            error, but dulls the mean colour of a region.
        shape: The whole picture's (rows, columns), if the pixels come from one.
        sample: Some thousands of its pixels, finite and evenly spread, (count, channels).
        shading: How it is lit, from `Model.infer_shading`.
        noise_is_cautious: Whether the noise also allows for faults that a pixel need not show,
            as with several captures.
    """

    sensor: Sensor
    white: float = 1.0
    denoise: bool = True
    shape: tuple[int, int] | None = None
    sample: Floats | None = None
    shading: Shading | None = None
    noise_is_cautious: bool = False

    def standardised(self) -> "Conditions":
        """Return what like photos have in common: a white of 1, rounded noise, and no pixels."""
        noise = [noise.scaled(1 / self.white).rounded() for noise in self.sensor.noise]
        sensor = self.sensor.with_noise(noise)
        return replace(self, sensor=sensor, white=1.0, shape=None, sample=None, shading=None)

    @property
    def noise_terms(self) -> tuple[Floats, Floats]:
        """Each channel's `Noise.floor` and `Noise.shot`, as two arrays for compiled code."""
        floors, shots = zip(*((n.floor, n.shot) for n in self.sensor.noise), strict=True)
        return np.array(floors, np.float64), np.array(shots, np.float64)

    @property
    def noise_balance(self) -> Floats:
        """A gain for each channel that makes all of them equally noisy on a mid grey."""
        grey = np.full(self.sensor.channels, MID_GREY * self.white)
        noise = np.sqrt(self.sensor.variance(grey))
        if noise.min() == noise.max():
            return np.ones(len(noise))
        noise = np.maximum(noise, noise.max() / _MOST_IMBALANCE)
        return np.asarray(np.sqrt(noise.min() * noise.max()) / noise)


class Estimator(Protocol):
    """Turns strips of a photo into spectra. The result must not depend on the strips' bounds."""

    @property
    def halo(self) -> int:
        """The rows of context that a strip needs above and below."""

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Fill `data` and `std` (rows, columns, bands), and OR bits into `flags` (rows, columns).

        All are C-contiguous, and float32 but for the flags. `pixels` (rows, columns, channels) is
        read-only. A pixel with a channel that is not finite becomes NaN with `Flag.NO_DATA`. The
        strip is as wide as the picture and starts at its row `top`. The caller discards the `halo`
        rows next to a cut.
        """


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(ABC):
    """A fitted model of which spectra are likely. It serves any camera and any illuminant.

    A subclass adds its parameters as fields, each a NumPy array or a value that JSON can hold.
    Those fields are the model file.

    Attributes:
        method: The name of the method, set by each subclass.
        wavelengths: The bands that the model knows, in nm.
        quantity: Whether it was trained on reflectance or on radiance.
        scale: What the training data was divided by, to lie in about 0-1.
        provenance: The sources, seed and settings of its training.
    """

    method: ClassVar[str]

    wavelengths: Floats
    quantity: Quantity = "reflectance"
    scale: float = 1.0
    provenance: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def estimator(self, conditions: Conditions) -> Estimator:
        """Prepare to recover photos taken under these conditions."""

    @abstractmethod
    def validate(self) -> None:
        """Raise `ValueError` unless the parameters fit together. Kernels index them unchecked."""

    def infer_shading(self, conditions: Conditions) -> Shading | None:
        """Judge from `conditions.sample` how the photo is lit, if that matters to this model."""
        return None

    def recover_colours(self, colours: Floats, conditions: Conditions) -> tuple[Floats, Floats]:
        """Return the spectra and their `std` for a few unrelated colours, (count, channels)."""
        estimator = self.estimator(conditions)
        # They become a picture of one column, each colour so tall that the others are out of reach.
        height = 2 * estimator.halo + 1
        pixels = colours.astype(np.float32, order="C").repeat(height, axis=0)[:, None]
        data, std = np.empty((2, len(pixels), 1, len(self.wavelengths)), np.float32)
        estimator.estimate(pixels, data, std, np.zeros((len(pixels), 1), np.uint8))
        return data[estimator.halo :: height, 0], std[estimator.halo :: height, 0]

    def draw(
        self, colours: Floats, conditions: Conditions, count: int, rng: np.random.Generator
    ) -> Floats:
        """Draw spectra from the posterior. A method that has one overrides this.

        Colours may share their random numbers, so that a map made from draws has no speckle. Each
        colour's draws are then right on their own, but not independent of another colour's.

        Args:
            colours: Finite readings of the sensor, (colours, channels).
            conditions: How they were measured.
            count: How many spectra to draw for each.
            rng: The source of the draws.

        Returns:
            Non-negative spectra, float32 (colours, count, bands), that give those readings to
            within the sensor's noise. Their spread about the estimate matches its `std`.
        """
        raise NotImplementedError(f"The method {self.method} has no posterior to draw from.")

    @property
    def can_draw(self) -> bool:
        """Whether the method offers `draw`."""
        return type(self).draw is not Model.draw

    @property
    def holds_spectra(self) -> bool:
        """Whether training spectra can be read from the model. One that knows better says no."""
        return True

    def parameters(self) -> dict[str, Any]:
        """Return every field by name."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def checksum(self) -> str:
        """A digest of the fitted parameters, by which a cube names the model that made it."""
        digest = hashlib.sha256(self.method.encode())
        for item in sorted(fields(self), key=lambda item: item.name):
            if item.name != "provenance" and item.metadata.get("in_checksum", True):
                value = getattr(self, item.name)
                is_array = isinstance(value, np.ndarray)
                digest.update(value.tobytes() if is_array else str(value).encode())
        return digest.hexdigest()[:16]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as an ``.npz`` file that `load_model` opens, whole or not at all."""
        parameters = self.parameters()
        arrays: dict[str, Any] = {k: v for k, v in parameters.items() if isinstance(v, np.ndarray)}
        header = {
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "method": self.method,
            "package": type(self).__module__.partition(".")[0],
            "values": {name: value for name, value in parameters.items() if name not in arrays},
        }
        arrays[_HEADER] = np.array(json.dumps(header))
        with atomic_output(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **arrays)

    def __repr__(self) -> str:
        return f"<{self.method} model of {self.quantity}, {len(self.wavelengths)} bands>"


@dataclass(frozen=True)
class _Call:
    digest: bytes
    run: Callable[[], Any] = field(compare=False)


def remembered(prepare: _Function) -> _Function:
    """Keep the last few results of a costly preparation, which a run's photos often share.

    Arguments are compared by content, so a result never depends on which photos came before.
    """
    cached = lru_cache(maxsize=8)(lambda call: call.run())

    @wraps(prepare, updated=())
    def recalled(*arguments: Any) -> Any:
        digest = hashlib.sha256(pickle.dumps(arguments)).digest()
        return cached(_Call(digest, lambda: prepare(*arguments)))

    return cast(_Function, recalled)


# Model files: an ``.npz`` of arrays beside a JSON header, with no pickle.


FORMAT_VERSION = 2  # which added fields with defaults, so that format 1 opens as it is
_HEADER = "bandlift_model"
_DAMAGE = (
    *(ValueError, KeyError, TypeError, IndexError, AttributeError, EOFError, MemoryError, OSError),
    *(RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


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
