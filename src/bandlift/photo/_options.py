"""The keywords of `recover`, resolved once for any number of photos."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypedDict, TypeVar, Unpack

from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike, Rectangle
from bandlift._caveats import gathering
from bandlift.calibration._capture import Capture, FilterSource, PhotoSource, ProfileSource, Setup
from bandlift.calibration._measurement import nominal_sensor
from bandlift.cube import Cube, check_quantity, from_xarray
from bandlift.errors import InputError
from bandlift.formats._sensors import CameraSource, IlluminantSource
from bandlift.models._base import Model, load_model
from bandlift.mosaic._frames import MosaicSource
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import NoiseLevels, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._evidence import SceneEvidence
    from bandlift.calibration._spots import Spots

Photos: TypeAlias = PhotoSource | Capture | Sequence[PhotoSource | Capture]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

MOST_CAPTURES = 32
_CHANNEL_NAMES = ("channel", "channels", "band", "bands", "c", "rgb", "colour", "color", "s")
_EVIDENCE = ("spots", "coarse", "coarse_points")


class Keywords(TypedDict, total=False):
    """The keywords that every way of recovering a photo takes. `recover` describes them."""

    camera: CameraSource | Sensor | None
    illuminant: IlluminantSource | None
    model: PathLike | Model | None
    filter: FilterSource | None
    white: Rectangle | PhotoSource | None
    white_reflectance: float
    chart: bool | ArrayLike
    chart_reference: PathLike | Cube | None
    chart_layout: tuple[int, int] | None
    profile: "ProfileSource | None"
    white_card: PhotoSource | None
    noise: NoiseLevels | None
    encoding: str | None
    black_level: ArrayLike | None
    white_level: ArrayLike | None
    ir_cut: float | None
    mosaic: MosaicSource | None
    mosaic_offset: tuple[int, int] | None
    spots: "PathLike | Spots | None"
    coarse: PathLike | Cube | None
    coarse_points: ArrayLike | None
    quantity: str | None
    std: bool


class _UnknownKeywordError(InputError, TypeError):
    """Python's own refusal of a keyword is a `TypeError`."""


def takes_keywords(route: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function that ends in ``**options`` list `Keywords` in its help, and refuse others."""
    signature, parameter = inspect.signature(route), inspect.Parameter
    *own, _ = signature.parameters.values()
    own += [
        parameter(name, parameter.KEYWORD_ONLY, default=...) for name in Keywords.__annotations__
    ]
    names = [each.name for each in own]

    @wraps(route)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        for name in keywords:
            if name not in names:
                (nearest,) = get_close_matches(name, names, n=1, cutoff=0)
                raise _UnknownKeywordError(
                    f"{route.__name__} has no keyword {name!r}. The nearest is {nearest!r}."
                )
        return route(*arguments, **keywords)

    vars(checked)["__signature__"] = signature.replace(parameters=own)
    return checked


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """What a recovery is told, with every name and file loaded.

    Attributes:
        setup: How the photos were taken, where a capture does not say.
        model: Which spectra are likely.
        evidence: Spots or a coarse cube, if there are any.
        quantity: What to return, ``"reflectance"`` or ``"radiance"``.
        std: Whether to give error bars.
        inputs: The paths and names that were given, which no output may replace.
        caveats: The doubts that reading them raised.
    """

    setup: Setup
    model: Model
    evidence: "SceneEvidence | None"
    quantity: str
    std: bool
    inputs: tuple[PathLike, ...]
    caveats: tuple[str, ...]

    @property
    def wavelengths(self) -> Floats:
        """The bands of the result: a coarse cube's, a profile's own, or else the model's."""
        if self.evidence is not None and self.evidence.coarse is not None:
            return self.evidence.coarse.wavelengths
        own = None if self.setup.profile is None else self.setup.profile.wavelengths
        return self.model.wavelengths if own is None else own

    def for_several(self) -> "Options":
        """Return it for several photos, of which the evidence can be true of only one."""
        return replace(self, evidence=self.evidence and replace(self.evidence, is_shared=True))

    def setup_of(self, capture: Capture) -> Setup:
        """Return how a capture was taken, by its own keywords and the shared ones."""
        setup = self.setup.of(capture)
        setup.check()
        return _for_radiance(setup) if self.model.quantity == "radiance" else setup

    def loaded(self, capture: Capture) -> Setup:
        """Return a capture that a worker can use, with its tables loaded and its path absolute."""
        photo = capture.photo
        photo = Path(photo).absolute() if isinstance(photo, str | os.PathLike) else photo
        return replace(self.setup_of(capture), photo=photo)

    def check_ahead(self, capture: Capture, *, has_raw: bool) -> None:
        """Refuse now what would fail on every photo. Raw files bring their own cameras."""
        setup = self.setup_of(capture)
        if setup.card is not None and setup.profile is None:
            setup.open(setup.card)
        if setup.camera is not None or setup.profile is not None or not (has_raw or setup.chart):
            nominal_sensor(setup, self.model.wavelengths).with_noise(setup.noise or 0.0)

    def settings(self, captures: Sequence[Capture]) -> dict[str, Any]:
        """Return everything that affects a result, by its keyword."""
        quantity = None if self.quantity == self.model.quantity else self.quantity
        chosen: dict[str, Any] = {"model": self.model, "quantity": quantity, "std": self.std}
        first, *further = (
            {k: v for k, v in vars(self.setup.of(capture)).items() if k in Keywords.__annotations__}
            for capture in captures
        )
        chosen["further_captures"] = further or None
        return first | chosen | ({} if self.evidence is None else vars(self.evidence))


def resolve_options(**keywords: Unpack[Keywords]) -> Options:
    """Load the model, and each camera, illuminant and profile that is named."""
    given: dict[str, Any] = dict(keywords)
    inputs = paths_among(*given.values())
    quantity, std = given.pop("quantity", None), given.pop("std", False)
    check_quantity(quantity)
    model = load_model(given.pop("model", None))
    if (model.quantity, quantity) == ("radiance", "reflectance"):
        raise InputError(_ONLY_RADIANCE)
    measured, evidence = {name: from_xarray(given.pop(name, None)) for name in _EVIDENCE}, None
    with gathering() as caveats:
        setup = Setup().updated(**given)
        if any(value is not None for value in measured.values()):
            from bandlift.calibration._evidence import load_evidence

            evidence = load_evidence(model, **measured)
    return Options(
        setup=setup,
        model=model,
        evidence=evidence,
        quantity=quantity or model.quantity,
        std=std,
        inputs=inputs,
        caveats=tuple(caveats),
    )


def as_captures(photo: Photos) -> list[Capture]:
    """Return a photo, a capture, or a list of either, as the captures of one scene."""
    given: Any = photo
    # A list may also be one picture, as nested numbers or rows.
    is_several = isinstance(given, list | tuple) and any(
        isinstance(item, Capture | str | os.PathLike) or getattr(item, "ndim", 0) >= 3
        for item in given
    )
    items = given if is_several else [given]
    if len(items) > MOST_CAPTURES:
        raise InputError(
            f"There are {len(items):,} captures, and at most {MOST_CAPTURES} can be combined. "
            "For photos of different scenes, use recover_files."
        )
    captures = [item if isinstance(item, Capture) else Capture(item) for item in items]
    return [replace(capture, photo=_channels_last(capture.photo)) for capture in captures]


def _channels_last(photo: Any) -> Any:
    """Return an xarray image with its axes as (..., rows, columns, channels), or else the photo."""
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(photo, xarray.DataArray | xarray.Dataset):
        return photo
    if isinstance(photo, xarray.Dataset):
        raise InputError(f"The photo is a Dataset of {list(photo)}. Choose one: photo[NAME].")
    channels = [axis for axis in photo.dims if str(axis).lower() in _CHANNEL_NAMES][-1:]
    plane = [axis for name in ("y", "x") for axis in photo.dims if str(axis).lower() == name]
    if len(plane) == 2 and not channels and photo.ndim == 3:
        channels = [axis for axis in photo.dims if axis not in plane]
    return photo.transpose(..., *(plane if channels and len(plane) == 2 else ()), *channels)


def paths_among(*values: object) -> tuple[PathLike, ...]:
    """Return those values that may name files."""
    return tuple(value for value in values if isinstance(value, str | os.PathLike))


_ONLY_RADIANCE = (
    "This model was trained on radiance, so it returns radiance and takes no illuminant. "
    "Leave out illuminant and quantity, or use a model of reflectance."
)


def _for_radiance(setup: Setup) -> Setup:
    """The light is part of what is recovered, so a raw file is balanced for the flat E."""
    if setup.profile is not None or setup.chart:
        name = "chart" if setup.chart else "profile"
        raise InputError(
            f"A {name} calibrates reflectance, but this model was trained on radiance. "
            f"Leave out the {name}, or use a model of reflectance."
        )
    if setup.illuminant is not None and not setup.illuminant.is_flat:
        raise InputError(_ONLY_RADIANCE)
    return replace(setup, illuminant=standard_illuminant("E"))
